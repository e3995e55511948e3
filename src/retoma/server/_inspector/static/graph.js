// The graph, laid out by dagre once for each shape, and coloured by what its nodes are doing.

import { h, region, reveal, show, svg } from "./dom.js";
import { clip, nodeName, number } from "./format.js";
import { adjust, place } from "./place.js";
import { Graph, layout } from "./vendor/dagre.esm.js";
import { badge, icon, iconButton } from "./widgets.js";

const LEGEND = ["done", "reused", "running", "retrying", "failed", "waiting"];
const FOLLOWED = ["failed", "waiting", "retrying", "running", "next"]; // the first of these is kept in sight
const SMALLEST_FIT = 0.7; // below this the names cannot be read, so the graph scrolls instead

const isTip = (node) => node.name === "__start__" || node.name === "__end__";
const label = (node) => clip(nodeName(node.name), 28);

export function graphPanel() {
  const [canvas, source] = [h("div.canvas"), h("small.source")];
  let laidOut, shape, followed, zoom = null;

  function resize() {
    const picture = canvas.firstChild;
    if (!picture) return 1;
    const { width, height } = laidOut.graph();
    const fit = Math.min(1.15, (canvas.offsetWidth - 2) / width, (canvas.offsetHeight - 2) / height);
    const scale = zoom ?? Math.max(SMALLEST_FIT, fit);
    picture.setAttribute("width", width * scale);
    picture.setAttribute("height", height * scale);
    return scale;
  }

  const draw = region(canvas, (_, { nodes, taken }, chosen) => picture(laidOut, shape, nodes, taken, chosen));

  function update(thread) {
    if (JSON.stringify(thread.shape) !== JSON.stringify(shape)) laidOut = arrange((shape = thread.shape));
    const { scrollLeft, scrollTop } = canvas;
    draw(shape, { nodes: thread.nodes, taken: thread.taken }, place().node);
    show(source, shape.inferred && "Drawn from the journal: only the paths taken");
    resize();
    canvas.scrollTo(scrollLeft, scrollTop);
    const urgent = FOLLOWED.map((look) => canvas.querySelector(`.node[data-look=${look}]`)).find(Boolean);
    if (urgent?.dataset.key !== followed) reveal(canvas, urgent);
    followed = urgent?.dataset.key;
  }

  const zoomBy = (factor) => () => ((zoom = factor && Math.min(3, Math.max(0.1, resize() * factor))), resize());
  const tools = h(
    "div.tools",
    null,
    source,
    iconButton("minus", "Zoom out", zoomBy(0.8)),
    iconButton("plus", "Zoom in", zoomBy(1.25)),
    iconButton("fit", "Fit", zoomBy(null)),
  );
  new ResizeObserver(resize).observe(canvas);
  const legend = h("div.legend", { "aria-hidden": "true" }, LEGEND.map(badge));
  return { element: h("section.graph", { "aria-label": "Graph" }, tools, canvas, legend), update };
}

// Dagre keeps nodes in plain objects, so it is given prefixed ids and never a bare name such as "constructor".
const key = (id) => `n:${id}`;

const ruler = h("canvas").getContext("2d");

function nameWidth(text) {
  ruler.font = `600 13px ${getComputedStyle(document.body).fontFamily}`;
  return Math.ceil(ruler.measureText(text).width);
}

function arrange({ nodes, edges }) {
  const graph = new Graph({ compound: true });
  graph.setGraph({ ranksep: 34, nodesep: 28, edgesep: 16, marginx: 20, marginy: 8 });
  for (const node of nodes) {
    const box = isTip(node) ? { width: 54, height: 22 } : { width: Math.max(140, nameWidth(label(node)) + 50), height: 44 };
    graph.setNode(key(node.id), node.group ? {} : box);
  }
  for (const node of nodes) if (node.parent) graph.setParent(key(node.id), key(node.parent));
  for (const edge of edges) {
    const text = edge.label ? { width: clip(edge.label, 24).length * 6.5, height: 14, labelpos: "c" } : {};
    graph.setEdge(key(edge.source), key(edge.target), text);
  }
  layout(graph);
  return graph;
}

function picture(graph, { nodes, edges }, states, taken, chosen) {
  const { width, height } = graph.graph();
  const used = new Set(taken.map((pair) => JSON.stringify(pair)));
  const wasTaken = (edge) => used.has(JSON.stringify([edge.source, edge.target]));
  const state = (node) => (Object.hasOwn(states, node.id) ? states[node.id] : null);
  const at = (node) => graph.node(key(node.id));
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}` },
    svg("defs", null, arrow("arrow"), arrow("arrow-taken")),
    nodes.filter((node) => node.group).map((node) => group(node, at(node))),
    edges.map((edge) => line(edge, graph, wasTaken(edge))),
    nodes.filter((node) => !node.group).map((node) => (isTip(node) ? tip : box)(node, at(node), state(node), chosen)),
  );
}

function arrow(id) {
  const size = { viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse" };
  return svg("marker", { id, orient: "auto", ...size }, svg("path", { d: "M0 .5L8 4L0 7.5z" }));
}

function curve({ points, x, y }) {
  const bends = points.slice(1, -1).map((point, index) => {
    const next = points[index + 2];
    const to = index === points.length - 3 ? next : { x: (point.x + next.x) / 2, y: (point.y + next.y) / 2 };
    return `Q${point.x} ${point.y} ${to.x} ${to.y}`;
  });
  return { d: `M${points[0].x} ${points[0].y}${bends.join("") || `L${points[1].x} ${points[1].y}`}`, x, y };
}

/** Dagre leaves room beside a node for an edge to itself, but its points do not make a loop. */
function loop({ x, y, width }) {
  return { d: `M${x + width / 2} ${y + 10}c34 16 34 -36 0 -20`, x: x + width / 2 + 28, y, anchor: "start" };
}

function line(edge, graph, taken) {
  const [source, target] = [key(edge.source), key(edge.target)];
  const { d, x, y, anchor = "middle" } = source === target ? loop(graph.node(source)) : curve(graph.edge(source, target));
  return svg(
    "g",
    { class: `edge${taken ? " taken" : ""}${edge.conditional ? " conditional" : ""}` },
    svg("path", { d, "marker-end": taken ? "url(#arrow-taken)" : "url(#arrow)" }),
    edge.label && svg("text", { x, y: y + 4, "text-anchor": anchor }, clip(edge.label, 24)),
  );
}

function placed({ x, y, width, height }, rx, attributes, ...children) {
  const transform = `translate(${x - width / 2} ${y - height / 2})`;
  return svg("g", { transform, ...attributes }, svg("rect", { width, height, rx }), children);
}

const group = (node, at) => placed(at, 12, { class: "group" }, svg("text", { x: 8, y: 12 }, label(node)));
const tip = (node, at) => placed(at, 11, { class: "tip" }, svg("text", { x: at.width / 2, y: 15 }, label(node)));

function box(node, at, state, chosen) {
  const counts = Object.entries(state?.tasks ?? {});
  const lone = counts.length === 1 && counts[0][1] === 1;
  const caption = lone ? state.status : counts.map(([status, n]) => `${number(n)} ${status}`).join(" · ") || "not run";
  const choose = () => adjust({ node: node.id === chosen ? null : node.id, tab: "timeline" });
  const attributes = {
    class: "node",
    role: "button",
    tabindex: 0,
    "aria-label": `${node.id}: ${caption}`,
    "aria-pressed": `${node.id === chosen}`,
    "data-look": state?.status ?? "idle",
    "data-key": node.id,
    onclick: choose,
    onkeydown: (event) => [" ", "Enter"].includes(event.key) && (event.preventDefault(), choose()),
  };
  return placed(at, 9, attributes, [
    svg("title", null, `${node.id}: ${caption}`),
    state ? icon(state.status, { x: 11, y: 14, width: 16, height: 16 }) : svg("circle", { cx: 19, cy: 22, r: 4 }),
    svg("text", { class: "name", x: 35, y: 19 }, label(node)),
    svg("text", { class: "caption", x: 35, y: 34 }, clip(caption, Math.floor((at.width - 38) / 5.3))),
  ]);
}
