// Places a graph in rows, top to bottom. A value that is used further down keeps one lane through the rows between,
// which all its users share, so that edges pass beside nodes and a much-used value is still one line.

export const WIDTH = 168;
export const HEIGHT = 38;
const [ROW, GAP, LANE] = [62, 14, 6];
const MOST_LANES = 200_000;

/** @typedef {{x: number, y: number, width: number, above: Box[]}} Box `x` is its middle and `y` its top. */

/** Sources sit just above their first user. @param {number[][]} sources @returns {number[]} */
function assignRows(sources) {
  const rows = [];
  for (const list of sources) rows.push(list.reduce((row, source) => Math.max(row, rows[source] + 1), 0));
  const lowest = rows.map(() => Infinity);
  for (let index = rows.length - 1; index >= 0; index--) {
    if (lowest[index] < Infinity && sources[index].length === 0) rows[index] = lowest[index];
    for (const source of sources[index]) lowest[source] = Math.min(lowest[source], rows[index] - 1);
  }
  return rows;
}

/** Puts each box as near as it can be to what it comes from. Boxes that would overlap move as a group. @param {Box[]} row */
function spread(row) {
  for (const box of row) {
    const nodes = box.above.filter(({ width }) => width === WIDTH);
    const pulls = nodes.length ? nodes : box.above;
    box.x = pulls.reduce((sum, { x }) => sum + x / pulls.length, 0);
    // Without this, each block of a deep model would sit a little further to one side.
    if (box.above.length > 1) box.x /= 2;
  }
  const groups = [];
  const left = ({ pull, weight }) => pull / weight;
  for (const box of row.sort((a, b) => a.x - b.x)) {
    // Lanes yield to nodes, which keeps a chain straight.
    const weight = box.above.length ? box.width ** 2 : 1;
    let group = { boxes: [box], width: box.width + GAP, weight, pull: weight * (box.x - box.width / 2) };
    while (groups.length && left(groups.at(-1)) + groups.at(-1).width > left(group)) {
      const last = groups.pop();
      last.boxes.push(...group.boxes);
      last.pull += group.pull - group.weight * last.width;
      last.weight += group.weight;
      last.width += group.width;
      group = last;
    }
    groups.push(group);
  }
  for (const group of groups) {
    let x = left(group);
    for (const box of group.boxes) [box.x, x] = [x + box.width / 2, x + box.width + GAP];
  }
}

/** @param {Box} from @param {Box} to */
function edge(from, to) {
  const [start, middle] = [from.y + HEIGHT, (from.y + HEIGHT + to.y) / 2];
  const through = to.width === LANE ? `v${HEIGHT}` : "";
  return `M${from.x},${start}C${from.x},${middle} ${to.x},${middle} ${to.x},${to.y}${through}`;
}

/**
 * Gives a box for each node, an SVG path of the edges, and the bounds.
 * @param {number[][]} sources for each node, the earlier nodes that it uses
 */
export function layOut(sources) {
  const rowOf = assignRows(sources);
  /** @type {Box[][]} */
  const rows = [];
  const add = (row, width, above) => (rows[row] ??= [])[rows[row].push({ x: 0, y: row * ROW, width, above }) - 1];
  const boxes = rowOf.map((row) => add(row, WIDTH, []));
  const lanes = boxes.map((box) => [box]);
  let laneCount = 0;
  sources.forEach((list, index) => {
    for (const source of list) {
      const [lane, span] = [lanes[source], rowOf[index] - rowOf[source]];
      while (lane.length < span && laneCount++ < MOST_LANES) lane.push(add(rowOf[source] + lane.length, LANE, [lane.at(-1)]));
      boxes[index].above.push(lane[span - 1] ?? lane.at(-1));
    }
  });
  rows.forEach(spread);
  const all = rows.flat();
  const left = all.reduce((least, { x }) => Math.min(least, x), 0) - WIDTH;
  const right = all.reduce((most, { x }) => Math.max(most, x), 0) + WIDTH;
  const edges = all.flatMap((box) => box.above.map((from) => edge(from, box))).join("");
  return { boxes, edges, left, top: -ROW / 2, width: right - left, height: (rows.length + 1) * ROW };
}
