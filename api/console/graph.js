// A model's graph: drawn, searchable, and coloured by the time of the last run.

import { duration, html, shortened, show, svg, table, typeText } from "./dom.js";
import { HEIGHT, WIDTH, layOut } from "./layout.js";

const MOST_DRAWN = 20_000;
const SLOWEST_LISTED = 3;

/** @param {any} node */
const nameOf = (node) => node.variable ?? node.outputs[0].name ?? "";

/** Weights and constants, and what is computed from them alone, are listed with their users. @param {any[]} nodes */
function worthDrawing(nodes) {
  const drawn = new Map();
  for (const node of nodes) {
    const varies = node.op === "Input" || node.subgraphs.length || (node.variable && node.inputs.length);
    if (varies || node.inputs.some((id) => drawn.has(id))) drawn.set(node.id, node);
  }
  return drawn.size ? [...drawn.values()].slice(0, MOST_DRAWN) : nodes.slice(0, MOST_DRAWN);
}

/** @param {{nodes: any[]}} model */
export function graphView(model) {
  const canvas = html("div", { class: "canvas", tabindex: 0, onpointermove: drag });
  const [details, slowest, trail] = [html("aside"), html("div", { class: "slowest" }), html("span")];
  const search = html("input", { type: "search", placeholder: "Find a name or an op, then Enter", onkeydown: find });
  let [nodes, shapes, byId, steps, parents] = [[], new Map(), new Map(), [], []];
  let [graph, picture, bounds, selected, scale] = [model, null, null, null, 1];

  /** @param {PointerEvent} event */
  function drag(event) {
    if (event.buttons === 1) canvas.scrollBy(-event.movementX, -event.movementY);
  }

  /** @param {number} factor */
  function zoom(factor) {
    const [halfWidth, halfHeight] = [canvas.clientWidth / 2, canvas.clientHeight / 2];
    const next = Math.min(Math.max(scale * factor, 0.04), 2);
    const [x, y] = [(canvas.scrollLeft + halfWidth) / scale, (canvas.scrollTop + halfHeight) / scale];
    scale = next;
    picture.setAttribute("width", bounds.width * scale);
    picture.setAttribute("height", bounds.height * scale);
    canvas.scrollTo(x * scale - halfWidth, y * scale - halfHeight);
  }

  /** @param {KeyboardEvent} event */
  function find(event) {
    if (event.key !== "Enter") return;
    const start = nodes.indexOf(selected) + 1;
    const matches = (node) => `${node.op} ${nameOf(node)}`.toLowerCase().includes(search.value.toLowerCase());
    const found = [...nodes.slice(start), ...nodes.slice(0, start)].find(matches);
    if (found) goTo(found);
  }

  /** @param {any} node */
  function goTo(node) {
    select(node);
    shapes.get(node).scrollIntoView({ block: "center", inline: "center" });
  }

  /** @param {any} node @param {string} text */
  const link = (node, text) =>
    shapes.has(node) ? html("button", { class: "link", onclick: () => goTo(node) }, text) : text;

  /** @param {any} node */
  function select(node) {
    shapes.get(selected)?.classList.remove("selected");
    shapes.get((selected = node)).classList.add("selected");
    const row = (kind) => (other) => [kind, link(other, nameOf(other) || other.op), typeText(other.outputs[0])];
    const labels = node.op === "If" ? ["then", "else"] : ["body"];
    show(
      details,
      html("div", { class: "row" }, html("b", {}, node.op), html("span", { class: "faint" }, node.origin)),
      table([], [
        ...node.inputs.map((id) => byId.get(id)).map(row("takes")),
        ...node.outputs.map((output) => ["gives", output.name, typeText(output)]),
        ...nodes.filter((other) => other.inputs.includes(node.id)).slice(0, 20).map(row("feeds")),
      ]),
      node.subgraphs.map((inner, index) =>
        html("button", { onclick: () => draw(inner, [...parents, graph]) }, `Open ${labels[index]}`),
      ),
    );
  }

  /** A step of the plan may stand for several nodes, and its time goes to the last of them. @param {any[]} latest */
  function showTimes(latest) {
    steps = latest;
    const owners = new Map();
    const claim = (inner, owner) => {
      if (inner.origin) owners.set(inner.origin, owner);
      for (const subgraph of inner.subgraphs) for (const node of subgraph.nodes) claim(node, owner);
    };
    for (const node of nodes) claim(node, node);
    const costs = new Map();
    for (const { origin, op, microseconds } of steps) {
      const node = owners.get(origin);
      if (!node) continue;
      const before = costs.get(node);
      costs.set(node, { node, op: before ? node.op : op, seconds: (before?.seconds ?? 0) + microseconds / 1e6 });
    }
    const ranked = [...costs.values()].sort((a, b) => b.seconds - a.seconds);
    for (const [node, shape] of shapes) {
      const { op = node.op, seconds } = costs.get(node) ?? {};
      const name = op === node.op ? nameOf(node) : `fused into ${op}`;
      shape.querySelector(".name").textContent = name.length > 25 ? `…${name.slice(-24)}` : name;
      shape.querySelector(".time").textContent = seconds ? duration(seconds) : "";
      shape.style.setProperty("--heat", `${seconds ? 8 + (62 * seconds) / ranked[0].seconds : 0}%`);
    }
    const links = ranked.slice(0, SLOWEST_LISTED).map(({ node, op, seconds }) => link(node, `${op} ${duration(seconds)}`));
    show(slowest, ranked.length > 0 && "Slowest:", links);
  }

  /** @param {any} node @param {{x: number, y: number}} box */
  function shapeOf(node, { x, y }) {
    return svg(
      "g",
      { class: node.op === "Input" ? "node input" : "node", transform: `translate(${x - WIDTH / 2},${y})`, onclick: () => select(node) },
      svg("title", {}, `${node.op} ${nameOf(node)} ${typeText(node.outputs[0])}`),
      svg("rect", { width: WIDTH, height: HEIGHT, rx: 6 }),
      svg("text", { x: 8, y: 16, class: "op" }, shortened(node.op, 12)),
      svg("text", { x: WIDTH - 8, y: 16, class: "time" }),
      svg("text", { x: 8, y: 30, class: "name" }),
    );
  }

  /** @param {{nodes: any[]}} shown @param {any[]} around the graphs that it is inside */
  function draw(shown, around) {
    [graph, parents, nodes] = [shown, around, worthDrawing(shown.nodes)];
    byId = new Map(graph.nodes.map((node) => [node.id, node]));
    const positions = new Map(nodes.map((node, index) => [node.id, index]));
    bounds = layOut(nodes.map((node) => [...new Set([...node.inputs, ...node.after])].flatMap((id) => positions.get(id) ?? [])));
    shapes = new Map(nodes.map((node, index) => [node, shapeOf(node, bounds.boxes[index])]));
    const viewBox = [bounds.left, bounds.top, bounds.width, bounds.height].join(" ");
    picture = svg("svg", { viewBox }, svg("path", { d: bounds.edges }), [...shapes.values()]);
    show(canvas, picture);
    show(details, html("span", { class: "faint" }, `${nodes.length === MOST_DRAWN ? "The first " : ""}${nodes.length} nodes, not counting weights and constants. Click one.`));
    show(trail, parents.length > 0 && html("button", { onclick: () => draw(parents.at(-1), parents.slice(0, -1)) }, "Back"));
    zoom(1);
    showTimes(steps);
    requestAnimationFrame(() => shapes.get(nodes[0])?.scrollIntoView({ block: "center", inline: "center" }));
  }

  draw(model, []);
  const zoomButton = (text, label, factor) => html("button", { onclick: () => zoom(factor), "aria-label": label }, text);
  const tools = html("div", { class: "row" }, trail, search, zoomButton("−", "Zoom out", 1 / 1.5), zoomButton("+", "Zoom in", 1.5));
  return { element: html("div", { class: "graph" }, tools, slowest, canvas, details), showTimes };
}
