// Try a query: the block that a prompt would get, and why each record is in it or not.

import { note, param } from "./address.js";
import { counted, fill, h, number } from "./dom.js";
import { badge, card, empty, filters, heading, meter, quiet, region, searchBox } from "./parts.js";
import { label, linked, mention } from "./record.js";

const FACTORS = { decay: "age", importance: "importance" };

const STEPS = {
  shown: "in the block",
  status: "not active",
  tier: "its tier gave nothing",
  not_needed: "no memory was needed",
  search: "not found by the search",
  relevance: "not relevant enough",
  budget: "over the budget",
};
const SIGNALS = {
  tokens: "wording",
  answer: "answers a match",
  nearby: "near a match",
  thread: "its thread",
  theme: "like the best",
  early: "said early",
  when: "has a time",
  amount: "has a number",
  opening: "opens a thread",
  known: "a known fact",
  role: "who said it",
  whole: "a whole statement",
};

/** Each signal's share of the relevance, largest first. With `inFull`, also what that was multiplied by. */
export function reasons(why, inFull = false) {
  const share = (value) => (why.relevance ? `${Math.round((100 * value) / why.relevance)}%` : value.toFixed(2));
  const signals = Object.entries(why).filter(([name, value]) => !(name in FACTORS) && name !== "relevance" && value);
  // Nearly every record is a whole statement, so that signal says the least.
  const weight = ([name, value]) => (name === "whole" ? 0 : Math.abs(value));
  signals.sort((a, b) => weight(b) - weight(a));
  const factors = Object.keys(FACTORS).filter((name) => inFull && name in why && why[name].toFixed(2) !== "1.00");
  return h(
    "div.reasons",
    signals
      .slice(0, inFull ? 4 : 3)
      .map(([name, value]) => h("span", `${SIGNALS[name] ?? name} `, h("b", share(value)))),
    factors.map((name) => h("span", `${FACTORS[name]} `, h("b", `×${why[name].toFixed(2)}`))),
  );
}

const part = () => ({ agent: param("agent"), project: param("project") });
const asked = () => ({ query: param("q") ?? "", max_tokens: param("budget") ? Number(param("budget")) : null });

function whyButton(id, explain) {
  return h("button.small", { type: "button", onclick: () => explain(id) }, "Why not?");
}

async function explanation(scope) {
  const id = param("explain");
  if (!id) return null;
  const found = await scope.call("POST", "/explain", part(), { ...asked(), id });
  const verdict = badge(STEPS[found.step] ?? found.step, found.included ? "good" : "warn");
  return h("div.verdict", h("div.about", verdict), mention(id, found.related[id]), h("p", linked(found.reason)));
}

function whyNot(scope) {
  const verdict = region(() => explanation(scope));
  const matches = h("div");
  const explain = async (id) => {
    note({ explain: id });
    fill(matches);
    await verdict.reload();
    verdict.scrollIntoView({ block: "nearest" });
  };
  const find = async (q) => {
    const { items } = await scope.get("/records", { q, status: "any", limit: 6 });
    const row = (record) => h("li.line", h("div.grow", mention(record.id, record)), whyButton(record.id, explain));
    return items.length ? h("ul.items", items.map(row)) : h("p.muted", "No record has those words.");
  };
  const box = searchBox("Find a record by its words", "", (q) => fill(matches, q.trim() && region(() => find(q))));
  return { explain, element: card("Why is a record missing?", box, matches, verdict) };
}

async function result(scope) {
  if (!param("q"))
    return empty(
      "query",
      "Type a message",
      "You will see the exact block that the model would get for it. Trying changes nothing.",
    );
  const block = await scope.call("POST", "/context", part(), { ...asked(), count_use: false });
  const { budget, dropped, tiers } = block.report;
  const missing = whyNot(scope);
  const top = Math.max(...block.items.map((item) => item.score), 1e-9);
  const item = (record) =>
    h(
      "li.line",
      h("div.grow", h("div.titled", badge(label(record.kind)), mention(record.id, record)), reasons(record.why, true)),
      record.kind !== "lesson" && h("span.score", meter(record.score / top), record.score.toFixed(2)),
    );
  const left = ({ id, score }) =>
    h(
      "li.line",
      h("div.grow", mention(id, block.related[id])),
      h("span.score", score.toFixed(2)),
      whyButton(id, missing.explain),
    );
  const down = Object.entries(tiers).filter(([, state]) => state !== "ok" && state !== "off");
  const bar = meter(block.tokens / (budget || 1), dropped.count ? "warn" : null);
  Object.assign(bar, { role: "meter", ariaLabel: "Tokens used", ariaValueNow: block.tokens, ariaValueMax: budget });
  return [
    h(
      "div.card.budget",
      h(
        "div.line",
        h("b.grow", `${number(block.tokens)} of ${counted(budget, "token")}`),
        h("span.muted", `${counted(block.items.length, "item")} in, ${number(dropped.count)} dropped for the budget`),
      ),
      bar,
      down.map(([tier, state]) => h("p.problem", `The ${tier} tier did not answer: ${state}`)),
    ),
    h(
      "div.columns",
      h(
        "div",
        card(
          "The block",
          block.text ? h("pre.block", block.text) : h("p.muted", "Nothing would be added to the prompt."),
        ),
        missing.element,
        dropped.count > 0 && card("Dropped for the budget", h("ul.items", dropped.best.map(left))),
      ),
      h("div", block.items.length > 0 && card("What is in it, and why", h("ul.items", block.items.map(item)))),
    ),
  ];
}

/** Agents and projects have records of their own, which only their queries see. */
async function partChoices(scope, shown) {
  const { agents, projects } = await scope.get("");
  const choice = (name, ids) =>
    ids.length > 0 &&
    filters(shown).select(name, `As the ${name}`, [
      ["", `No ${name}`],
      ...ids.map((id) => [id, `As the ${name} ${id}`]),
    ]);
  return agents.length + projects.length > 0 && h("div.toolbar", choice("agent", agents), choice("project", projects));
}

export function query(scope) {
  const shown = region(() => result(scope));
  const text = h("input.grow", {
    type: "search",
    "aria-label": "The user's message",
    placeholder: "A message from the user",
    value: param("q"),
  });
  const budget = h("input.narrow", {
    type: "number",
    min: 1,
    max: 200000,
    "aria-label": "Budget in tokens",
    placeholder: "Token budget",
    value: param("budget"),
  });
  const onsubmit = (event) => {
    event.preventDefault();
    note({ q: text.value.trim(), budget: budget.value });
    shown.reload();
  };
  return [
    heading("Try a query", "What the model would be told, and why."),
    h("form.toolbar", { onsubmit }, text, budget, h("button.primary", { type: "submit" }, "Recall")),
    quiet(region(() => partChoices(scope, shown))),
    shown,
  ];
}
