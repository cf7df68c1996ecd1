// A field for each input of a model, filled in from its signature.

import { html, typeText } from "./dom.js";

const MOST_ELEMENTS_SHOWN = 1024;
const MOST_ELEMENTS_MADE = 1 << 23;

/** Nested arrays as JSON text. @param {string} dtype @param {number[]} shape @returns {string} */
function sample(dtype, [size, ...rest]) {
  if (size !== undefined) return `[${Array.from({ length: size }, () => sample(dtype, rest)).join(", ")}]`;
  return dtype.includes("float") ? Math.random().toFixed(2) : ({ string: '"text"', bool: "true" }[dtype] ?? "1");
}

/** @param {any} port @param {() => void} changed */
function field(port, changed) {
  const area = html("textarea", { rows: 1, spellcheck: "false", "aria-label": port.name, oninput: changed });
  const sizes = html("input", { class: "shape", title: "The shape of the sample", onchange: refill });
  let made = "";

  function refill() {
    const shape = sizes.value.match(/\d+/g)?.map(Number) ?? [];
    const count = shape.reduce((product, size) => product * (size || 1), 1);
    made = count <= MOST_ELEMENTS_MADE ? sample(port.dtype, shape) : "";
    area.value = count <= MOST_ELEMENTS_SHOWN ? made : "";
    area.placeholder = area.value || !made ? "Left out" : `${count} made-up values, unless you paste your own`;
    if (area.value) made = "";
    changed();
  }

  sizes.value = (port.shape ?? [1]).map((size) => (typeof size === "number" ? size : 1)).join(" × ");
  if (port.optional) area.placeholder = "Optional";
  const title = html("div", { class: "row" }, html("b", {}, port.name), html("code", {}, typeText(port)), sizes);
  return { element: html("div", { class: "field" }, title, area), text: () => area.value.trim() || made, refill };
}

/**
 * `text` gives the "feeds" object. What was typed goes in as it is, since JSON.parse would round large integers.
 * @param {any} model @param {() => void} changed
 */
export function feedFields(model, changed = () => {}) {
  const fields = model.inputs.map((port) => ({ port, ...field(port, changed) }));
  const member = ({ port, text }) => (text() ? `${JSON.stringify(port.name)}: ${text()}` : []);
  return {
    elements: fields.map(({ element }) => element),
    text: () => `{${fields.flatMap(member).join(", ")}}`,
    fill: () => fields.forEach(({ port, refill }) => port.optional || refill()),
  };
}
