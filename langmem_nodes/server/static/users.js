// The first screen: every user and tenant.

import { param } from "./address.js";
import { Scope, call, escaped, segment } from "./api.js";
import { ago, counted, h, number, time } from "./dom.js";
import { erase } from "./overview.js";
import { badge, button, empty, filters, heading, paged, region } from "./parts.js";

export function avatar(scope) {
  const hue = [...scope.name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 7);
  const element = h("span.avatar", { "aria-hidden": "true" }, [...scope.name][0].toUpperCase());
  element.style.setProperty("--hue", hue);
  return element;
}

function userRow({ user, tenant, counts, last_active }) {
  const scope = new Scope(user, tenant);
  const about = h("span.about", tenant && badge(tenant, "info"), h("span", counted(counts.active, "record")));
  const waiting = counts.pending + counts.disputed;
  return h(
    "li",
    h(
      "a.row",
      { href: scope.link("overview") },
      avatar(scope),
      h("span.grow", h("b.text", { dir: "auto" }, user), about),
      waiting > 0 && badge(`${number(waiting)} to review`, "warn"),
      last_active && time(last_active, ago),
    ),
  );
}

async function userList() {
  const [q, tenant] = [param("q"), param("tenant")];
  const total = h("p.caption");
  const load = async (cursor) => {
    const page = await call("GET", "users", { q, tenant, cursor });
    total.textContent = page.total ? counted(page.total, "user") : "";
    return page;
  };
  const nothing = () =>
    q || tenant !== null
      ? empty("query", "No user matches", "Search looks for a part of a user's id, or of a tenant's.")
      : empty("users", "Nobody is remembered yet", "Users appear here once your app has saved something for them.");
  return [await paged(load, userRow, nothing), total];
}

async function tenantList() {
  const chosen = param("tenant");
  const row = (name, count, href, isChosen) =>
    h(
      "li",
      h("a.row", { href, "aria-current": isChosen && "true" }, h("span.grow.text", name), h("span.muted", count)),
    );
  const tenantRow = ({ tenant, users }) =>
    row(
      tenant ?? "No tenant",
      number(users),
      `#/users?tenant=${escaped(tenant ?? "")}`,
      chosen === (tenant ?? ""),
    );
  const list = h("ul.rows.compact", row("All users", "", "#/users", chosen === null));
  return paged(
    (cursor) => call("GET", "tenants", { cursor, limit: 20 }),
    tenantRow,
    () => list,
    list,
  );
}

export function users() {
  const tenant = param("tenant");
  const list = region(userList);
  const shared = h(
    "a.button",
    { href: new Scope(null, tenant).link("records") },
    tenant ? "What it shares" : "Shared memory",
  );
  const eraseTenant = () =>
    erase(tenant, `every user of the tenant “${tenant}”, and what they share`, () =>
      call("DELETE", `tenants/${segment(tenant)}`),
    );
  return [
    heading(
      tenant ? `Users of ${tenant}` : "Users",
      "Choose someone to see what is remembered about them, and why.",
      shared,
      tenant && button("Erase tenant", eraseTenant, "danger"),
    ),
    h(
      "div.split",
      h("div", h("div.toolbar", filters(list).search("q", "Search users and tenants")), list),
      h("aside", { "aria-label": "Tenants" }, h("h2.side", "Tenants"), region(tenantList)),
    ),
  ];
}
