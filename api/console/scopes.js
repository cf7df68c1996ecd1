// The tree of scopes, and for each one the variables that it owns and those that it inherits.

import { get, request, scopePath } from "./api.js";
import { figure, html, shortened, show, showResult, table } from "./dom.js";

const PAGE = 500;
const LONGEST_SHOWN = 2000;

/** The scope and its ancestors, nearest first. @param {string | null} id @returns {Promise<any[]>} */
async function lineage(id) {
  if (id === null) return [];
  const scope = await get(scopePath(id));
  return [scope, ...(await lineage(scope.parent))];
}

/** @param {string} id */
async function scopeView(id) {
  const scopes = await lineage(id);
  const [scope] = scopes;
  const holders = new Map(scopes.toReversed().flatMap((holder) => holder.variables.map((name) => [name, holder])));
  const value = html("div", { id: "value" });
  const read = async (/** @type {string} */ name) => [
    html("h2", {}, name),
    html("pre", {}, shortened(await request(`${scopePath(id)}/variables/${encodeURIComponent(name)}`), LONGEST_SHOWN)),
  ];
  const rows = [...holders.keys()].sort().map((name) => [
    html("button", { class: "link", onclick: () => showResult(value, () => read(name)) }, name),
    holders.get(name) === scope ? html("span", { class: "badge own" }, "own") : `from ${holders.get(name).id}`,
  ]);
  const facts = [
    `version ${scope.version}`,
    `${figure(scope.bytes)} bytes`,
    scope.durable ? "durable" : "in memory only",
    scope.expires_at && `expires ${new Date(scope.expires_at * 1000).toLocaleString()}`,
  ];
  return [
    html("h1", {}, id),
    html("p", { class: "faint" }, facts.filter(Boolean).join(" · ")),
    table([], rows),
    html("p", { class: "faint" }, "Every other variable has its model's value, and a stream's state is never inherited."),
    value,
  ];
}

export async function scopesView() {
  const [tree, details] = [html("div"), html("div", { id: "scope" })];
  const scopes = new Map();

  /** @param {string} id */
  const open = (id) => showResult(details, () => scopeView(id));

  /** A scope whose parent is on a later page stands at the top until that is loaded. @param {string | null} next */
  function draw(next) {
    const children = Map.groupBy(scopes.values(), ({ parent }) => (scopes.has(parent) ? parent : null));
    const branch = (/** @type {string | null} */ parent) =>
      html(
        "ul",
        { class: "tree" },
        children.get(parent)?.map(({ id }) =>
          html("li", {}, html("button", { class: "link", onclick: () => open(id) }, id), children.has(id) && branch(id)),
        ),
      );
    return [
      scopes.size ? branch(null) : "There are no scopes yet. PUT /api/v1/scopes/ID makes one.",
      next !== null && html("button", { onclick: () => showResult(tree, () => load(next)) }, "More"),
    ];
  }

  /** @param {string} [after] */
  async function load(after) {
    const page = await get(`api/v1/scopes?limit=${PAGE}${after ? `&after=${encodeURIComponent(after)}` : ""}`);
    for (const scope of page.scopes) scopes.set(scope.id, scope);
    return draw(page.next);
  }

  show(tree, await load());
  const search = html("input", { type: "search", onchange: () => search.value && open(search.value) });
  const left = html("div", {}, html("label", {}, "Open by id", search), tree);
  return [html("header", {}, html("h1", {}, "Scopes")), html("div", { class: "split" }, left, details)];
}
