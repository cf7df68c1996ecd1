// A form that runs a model, with the same request as a curl line.

import { curlLine, modelPath, request, scopeHeader } from "./api.js";
import { duration, html, shortened, show, showResult } from "./dom.js";
import { feedFields } from "./feeds.js";

const LONGEST_SHOWN = 4000;

/** With `showTimes`, each run is profiled. @param {any} model @param {(steps: any[]) => void} [showTimes] */
export function requestView(model, showTimes) {
  const path = `${modelPath(model.name)}/run`;
  const feeds = feedFields(model, showCommand);
  const fetches = html("input", { name: "fetches", placeholder: "The model's outputs", oninput: showCommand });
  const scope = html("input", { name: "scope", placeholder: "None", oninput: showCommand });
  const [command, reply] = [html("div"), html("div", { id: "reply" })];

  function body(more = "") {
    const names = fetches.value.split(",").flatMap((name) => name.trim() || []);
    return `{"feeds": ${feeds.text()}${names.length ? `, "fetches": ${JSON.stringify(names)}` : ""}${more}}`;
  }

  function save() {
    const href = URL.createObjectURL(new Blob([body()]));
    html("a", { href, download: "request.json" }).click();
    URL.revokeObjectURL(href);
  }

  function showCommand() {
    const fits = body().length <= LONGEST_SHOWN;
    show(
      command,
      html("pre", { id: "curl" }, curlLine(path, scopeHeader(scope.value), fits ? body() : "@request.json")),
      !fits && html("button", { type: "button", onclick: save }, "Save request.json"),
    );
  }

  async function run() {
    const options = { method: "POST", headers: scopeHeader(scope.value), body: body(showTimes && ', "profile": true') };
    const text = await request(path, options);
    if (!showTimes) return [html("h2", {}, "Reply"), html("pre", {}, shortened(text, LONGEST_SHOWN))];
    // The outputs are shown as they came: they may hold NaN, and integers that JavaScript would round.
    const cut = text.lastIndexOf(',"steps":[');
    const { steps } = JSON.parse(`{${text.slice(cut + 1)}`);
    showTimes(steps);
    const seconds = steps.reduce((sum, step) => sum + step.microseconds / 1e6, 0);
    return [
      html("h2", {}, `Reply · ${steps.length} steps in ${duration(seconds)}`),
      html("pre", {}, shortened(`${text.slice(0, cut)}}`, LONGEST_SHOWN)),
    ];
  }

  feeds.fill();
  showCommand();
  return html(
    "form",
    { onsubmit: (event) => (event.preventDefault(), showResult(reply, run)) },
    feeds.elements,
    html("div", { class: "row" }, html("label", {}, "Fetches", fetches), html("label", {}, "Scope", scope)),
    html("button", { class: "primary" }, "Run"),
    html("h2", {}, "The same with curl"),
    command,
    reply,
  );
}
