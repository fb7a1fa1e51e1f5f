// Lessons with their track record, and reference documents.

import { escaped } from "./api.js";
import { counted, day, h, number, time, words } from "./dom.js";
import { ask, badge, button, change, empty, facts, field, heading, meter, paged, region, tile } from "./parts.js";
import { badges, mention, parts } from "./record.js";

function lessonCard(scope, lesson) {
  const { helped = 0, failed = 0, trigger, episodes = [] } = lesson.details ?? {};
  const rate = (text, helped) => change(text, "Noted.", () => scope.post(`/lessons/${lesson.id}/rate`, { helped }));
  const episode = (each) =>
    facts([
      ["Situation", each.situation],
      ["Action", each.action],
      ["Outcome", each.outcome],
      ["On", each.at && day(each.at)],
    ]);
  return h(
    "li.card.lesson",
    h("div.statement", mention(lesson.id, lesson)),
    h(
      "div.about",
      badges(lesson).slice(1),
      trigger && badge(words(trigger).toLowerCase()),
      h("span", "learned ", time(lesson.created_at)),
    ),
    h(
      "div.line",
      h(
        "div.grow.record-of",
        h("span.score", "Confidence", meter(lesson.confidence), h("b", lesson.confidence.toFixed(2))),
        h("span", "Shown ", h("b", number(lesson.access_count ?? 0))),
        h("span", "Helped ", h("b", number(helped))),
        h("span", "Failed ", h("b", number(failed))),
      ),
      !(lesson.shared && scope.user !== null) && h("div.actions", rate("It helped", true), rate("It failed", false)),
    ),
    episodes.length > 0 &&
      h("details", h("summary", `Learned from ${counted(episodes.length, "episode")}`), episodes.map(episode)),
  );
}

export function lessons(scope) {
  const list = region(async () => {
    const { items, stats } = await scope.get("/lessons", { limit: 200 });
    if (!items.length)
      return empty(
        "lessons",
        "No lessons yet",
        "The learn_lesson node draws them from an agent's mistakes and from feedback.",
      );
    return [
      h(
        "div.tiles",
        tile("Lessons", stats.lessons),
        tile("Sure enough to show", stats.confident),
        tile("Helped", stats.votes.helped),
        tile("Failed", stats.votes.failed),
      ),
      h(
        "ul.cards",
        items.map((lesson) => lessonCard(scope, lesson)),
      ),
      stats.lessons > items.length && h("p.caption", `These are the newest ${items.length}. Records lists them all.`),
    ];
  });
  return [heading("Lessons", "Advice that the agent has drawn from its own work, and how it has fared."), list];
}

function addDocument(scope) {
  ask({
    title: "Add a document",
    text: "Prompts quote it by the passage, and cite it by its name. The same name replaces it.",
    fields: [
      field("Name", h("input", { name: "source", required: true, placeholder: "returns-policy.md" })),
      field("Text", h("textarea", { name: "text", required: true, rows: 8, dir: "auto" })),
    ],
    action: "Add",
    submit: ({ source, text }) =>
      scope.post("/documents", { documents: [{ text, metadata: { source } }] }).then(() => "Added."),
  });
}

function documentRow(scope, { id, source, agent, project, passages, added_at, opening }) {
  const remove = () =>
    ask({
      title: "Remove this document?",
      text: `“${source}” is deleted for good. Its file, if it has one, is not touched.`,
      action: "Remove",
      kind: "destroy",
      submit: () => scope.call("DELETE", "/documents", { id, agent, project }).then(() => "Removed."),
    });
  const about = h(
    "span.about",
    parts({ agent, project }),
    h("span", counted(passages, "passage")),
    h("span", "added ", time(added_at)),
  );
  return h(
    "li.row",
    h("span.grow", h("b.text", source), h("span.clamp.muted", { dir: "auto" }, opening), about),
    button("Remove", remove, "danger"),
  );
}

export function documents(scope) {
  const hasShared = scope.user !== null && scope.isOperator;
  const shared =
    hasShared &&
    h("a.button", { href: `#/shared/documents?tenant=${escaped(scope.tenant ?? "")}` }, "Shared documents");
  const nothing = () =>
    empty("documents", "No documents", "Add text here, or whole files and folders with langmem-nodes ingest.");
  return [
    heading(
      "Documents",
      "Reference text that prompts can quote.",
      shared,
      button("Add a document", () => addDocument(scope), "primary"),
    ),
    region(() =>
      paged(
        (cursor) => scope.get("/documents", { cursor }),
        (entry) => documentRow(scope, entry),
        nothing,
      ),
    ),
  ];
}
