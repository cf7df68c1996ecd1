// Trains a scope's copy of a model on one batch, a step a call, and plots the loss.

import { modelPath, request, scopeHeader, scopePath } from "./api.js";
import { figure, html, lineChart, show, showResult } from "./dom.js";
import { feedFields } from "./feeds.js";

const REDRAW_MS = 100;

/** A scalar output is taken for the loss, and any other for class scores. @param {any} model */
function likelyLoss({ outputs }) {
  const floats = outputs.filter(({ dtype }) => dtype.includes("float"));
  const scalar = floats.find(({ shape }) => shape?.length === 0);
  const name = JSON.stringify((scalar ?? floats[0])?.name ?? "");
  return scalar ? name : `{"kind": "cross_entropy", "output": ${name}, "labels": [0]}`;
}

/** @param {any} model */
export function trainView(model) {
  const feeds = feedFields(model);
  const loss = html("textarea", { name: "loss", spellcheck: "false" }, likelyLoss(model));
  const optimizer = html("textarea", { name: "optimizer" }, '{"kind": "adam", "learning_rate": 0.01}');
  const variables = html("input", { name: "variables", placeholder: "All that are trainable, or such as fc.*" });
  const scope = html("input", { name: "scope", required: true, placeholder: "Made if absent" });
  const steps = html("input", { name: "steps", type: "number", min: 1, value: 100 });
  const button = html("button", { class: "primary" }, "Train");
  const [curve, failure] = [html("div", { id: "loss" }), html("div")];
  let running = false;

  /** @param {number[]} losses @param {number} total */
  function draw(losses, total) {
    const title = `Loss ${figure(losses[0])} → ${figure(losses.at(-1))} · step ${losses.length} of ${total}`;
    show(curve, html("h2", {}, title), lineChart(losses, total));
  }

  async function train() {
    const path = scopePath(scope.value);
    await request(path).catch(() => request(path, { method: "PUT" }));
    const patterns = variables.value.split(",").flatMap((pattern) => pattern.trim() || []);
    const chosen = patterns.length ? `, "variables": ${JSON.stringify(patterns)}` : "";
    const body = `{"feeds": ${feeds.text()}, "loss": ${loss.value}, "optimizer": ${optimizer.value}${chosen}}`;
    const options = { method: "POST", headers: scopeHeader(scope.value), body };
    const [losses, total] = [[], Number(steps.value)];
    for (let drawn = 0; running && button.isConnected && losses.length < total; ) {
      losses.push(JSON.parse(await request(`${modelPath(model.name)}/train`, options)).loss);
      if (performance.now() - drawn < REDRAW_MS) continue;
      draw(losses, total);
      drawn = performance.now();
    }
    if (losses.length) draw(losses, total);
  }

  /** @param {Event} event */
  async function toggle(event) {
    event.preventDefault();
    running = button.textContent === "Train";
    if (!running) return;
    button.textContent = "Stop";
    show(failure);
    await showResult(failure, train);
    button.textContent = "Train";
  }

  feeds.fill();
  show(curve, html("p", { class: "faint" }, "Training changes the scope's own variables, and never the model."));
  const form = html(
    "form",
    { onsubmit: toggle },
    feeds.elements,
    html("label", {}, "Loss", loss),
    html("label", {}, "Optimiser", optimizer),
    html("label", {}, "Variables", variables),
    html("div", { class: "row" }, html("label", {}, "Scope", scope), html("label", {}, "Steps", steps)),
    button,
    failure,
  );
  return html("div", { class: "split" }, form, curve);
}
