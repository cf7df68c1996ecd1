// Making elements. Strings become text nodes and nothing sets innerHTML, so names stay text.

/** @typedef {Record<string, any>} Attributes An `on...` key adds a listener. */
/** @typedef {Node | string | number | null | undefined | false | Child[]} Child */

/** @param {Element} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

/** @param {string} tag @param {Attributes} attributes @param {...Child} children */
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {...Child} children */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {Element} element @param {...Child} children */
export function show(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

/** Shows what `make` gives, or its error. @param {Element} element @param {() => Promise<Child>} make */
export async function showResult(element, make) {
  show(element, await make().catch((error) => html("p", { class: "error" }, error.message)));
}

/** @param {string[]} headings @param {Child[][]} rows */
export const table = (headings, rows) =>
  html(
    "table",
    {},
    html("tr", {}, headings.map((heading) => html("th", {}, heading))),
    rows.map((row) => html("tr", {}, row.map((cell) => html("td", {}, cell)))),
  );

/** @param {Record<string, string>} place */
export const linkTo = (place) => `#${new URLSearchParams(place)}`;

/** @param {{dtype: string, shape: (number | string | null)[] | null}} type */
export const typeText = ({ dtype, shape }) => `${dtype} [${shape?.map((size) => size ?? "?").join(", ") ?? "…"}]`;

/** @param {number} value */
export const figure = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });

/** @param {number} seconds */
export function duration(seconds) {
  const step = Math.min(Math.max(Math.ceil(-Math.log10(seconds) / 3), 0), 3);
  return `${figure(seconds * 1000 ** step)} ${["s", "ms", "µs", "ns"][step]}`;
}

/** @param {string} text @param {number} most */
export const shortened = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/** A line through the finite values, from zero or below. @param {number[]} values @param {number} room points that fit */
export function lineChart(values, room = values.length) {
  const finite = values.filter(Number.isFinite);
  const low = finite.reduce((a, b) => Math.min(a, b), 0);
  const high = finite.reduce((a, b) => Math.max(a, b), low + Number.MIN_VALUE);
  const points = values.flatMap((value, index) =>
    Number.isFinite(value) ? `${(100 * index) / Math.max(room - 1, 1)},${98 - (96 * (value - low)) / (high - low)}` : [],
  );
  const line = svg("polyline", { points: points.join(" ") });
  return svg("svg", { class: "chart", viewBox: "0 0 100 100", preserveAspectRatio: "none" }, line);
}
