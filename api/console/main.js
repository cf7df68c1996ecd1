// The list of models, and the view that the address's fragment names.

import { get, modelPath } from "./api.js";
import { html, linkTo, show, showResult, table, typeText } from "./dom.js";
import { graphView } from "./graph.js";
import { watchTraffic } from "./live.js";
import { requestView } from "./request.js";
import { scopesView } from "./scopes.js";
import { trainView } from "./train.js";

const SEALED = "The graph, the weights and training need a key with the role write.";

/** @param {any} model */
async function runView(model) {
  if (model.sealed) return html("div", { class: "split" }, requestView(model), html("p", { class: "faint" }, SEALED));
  const graph = graphView(await get(`${modelPath(model.name)}/graph`));
  return html("div", { class: "split" }, requestView(model, graph.showTimes), graph.element);
}

/** @param {any} model */
function signatureView(model) {
  const ports = (/** @type {string} */ kind, /** @type {any[]} */ list) =>
    list.map((port) => [kind + (port.optional ? ", optional" : ""), port.name, typeText(port)]);
  const traits = (/** @type {any} */ { kind, trainable, frozen }) =>
    [kind, trainable && "trainable", frozen && "frozen"].filter(Boolean).join(", ");
  return html(
    "section",
    {},
    Object.entries(model.signatures).map(([name, { inputs, outputs }]) => [
      html("h2", {}, `Signature ${name}`),
      table(["", "Name", "Type"], [...ports("input", inputs), ...ports("output", outputs)]),
    ]),
    html("h2", {}, "Variables"),
    table(["Kind", "Name", "Type"], model.variables.map((entry) => [traits(entry), entry.name, typeText(entry)])),
  );
}

const TABS = { Run: runView, Signatures: signatureView, Train: trainView };

/** @param {string} name @param {string | null} chosen */
async function modelView(name, chosen) {
  const model = await get(modelPath(name));
  const offered = Object.keys(TABS).filter((tab) => !model.sealed || tab !== "Train");
  const current = offered.find((tab) => tab === chosen) ?? "Run";
  const tabs = offered.map((tab) =>
    html("a", { href: linkTo({ model: name, tab }), "aria-current": tab === current && "page" }, tab),
  );
  const facts = `version ${model.version} · ${model.format} · ${model.sealed ? "sealed" : `${model.nodes} nodes`}`;
  const header = html("header", {}, html("h1", {}, name), html("span", { class: "faint" }, facts), tabs);
  return [header, await TABS[current](model)];
}

/** @param {URLSearchParams} place */
async function view(place) {
  const { models } = await get("api/v1/models");
  const states = new Map();
  for (const model of models) if (states.get(model.name)?.state !== "ready") states.set(model.name, model);
  const first = place.has("view") ? undefined : models.find(({ state }) => state === "ready")?.name;
  const name = place.get("model") ?? first;
  show(
    document.querySelector("#models"),
    [...states.values()].map((model) =>
      html(
        "a",
        { href: linkTo({ model: model.name }), "aria-current": model.name === name && "page", title: model.reason },
        model.name,
        model.state !== "ready" && html("span", { class: "badge" }, model.state),
      ),
    ),
  );
  if (place.get("view") === "scopes") return scopesView();
  if (name !== undefined) return modelView(name, place.get("tab"));
  return html("section", {}, "No model is ready. Put one in a served folder, or PUT one to /api/v1/models/NAME.");
}

function route() {
  // A fresh element, so that a slow view cannot replace a later one.
  const main = html("main");
  document.querySelector("main").replaceWith(main);
  showResult(main, () => view(new URLSearchParams(location.hash.slice(1))));
}

addEventListener("hashchange", route);
route();
watchTraffic(document.querySelector("#live"));
