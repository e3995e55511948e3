// The graph, laid out by dagre once for each shape, and coloured by what its nodes are doing.

import { clip, nodeName, number } from "../format.js";
import { Badge, Icon, IconButton, look } from "../parts.js";
import { adjust, usePlace } from "../place.js";
import { html, reveal, useLayoutEffect, useMemo, useRef, useState } from "../ui.js";
import { Graph, layout } from "../vendor/dagre.esm.js";

const LEGEND = ["done", "reused", "running", "retrying", "failed", "waiting"];
const FOLLOWED = ["failed", "waiting", "retrying", "running", "next"]; // the first of these is kept in sight
const SMALLEST_FIT = 0.7; // below this the names cannot be read, so the graph scrolls instead

const isTip = (node) => node.name === "__start__" || node.name === "__end__";
const label = (node) => clip(nodeName(node.name), 28);

export function GraphPanel({ thread }) {
  const { shape } = thread;
  const laidOut = useMemo(() => arrange(shape), [JSON.stringify(shape)]);
  const [canvas, [zoom, setZoom], [room, setRoom]] = [useRef(), useState(null), useState({ width: 0, height: 0 })];
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([{ target }]) => setRoom({ width: target.offsetWidth - 2, height: target.offsetHeight - 2 }));
    observer.observe(canvas.current);
    return () => observer.disconnect();
  }, []);

  const urgent = FOLLOWED.map((status) => shape.nodes.find(({ id, group }) => !group && thread.nodes[id]?.status === status)).find(Boolean);
  useLayoutEffect(() => void reveal(canvas.current, canvas.current.querySelector(".node.urgent")), [urgent?.id, room]);

  const { width, height } = laidOut.graph();
  const scale = zoom ?? Math.max(SMALLEST_FIT, Math.min(1.15, room.width / width, room.height / height));
  const zoomBy = (factor) => () => setZoom(Math.min(3, Math.max(0.1, scale * factor)));
  return html`<section class="graph" aria-label="Graph">
    <div class="tools">
      <small>${shape.inferred && "Drawn from the journal: only the paths taken"}</small>
      <${IconButton} icon="minus" label="Zoom out" onClick=${zoomBy(0.8)} />
      <${IconButton} icon="plus" label="Zoom in" onClick=${zoomBy(1.25)} />
      <${IconButton} icon="fit" label="Fit" onClick=${() => setZoom(null)} />
    </div>
    <div class="canvas" ref=${canvas}>
      <svg viewBox="0 0 ${width} ${height}" width=${width * scale} height=${height * scale}>
        <${Picture} graph=${laidOut} thread=${thread} urgent=${urgent} />
      </svg>
    </div>
    <div class="legend" aria-hidden="true">${LEGEND.map((status) => html`<${Badge} status=${status} />`)}</div>
  </section>`;
}

// Dagre keeps nodes in plain objects, so it is given prefixed ids and never a bare name such as "constructor".
const key = (id) => `n:${id}`;

const ruler = document.createElement("canvas").getContext("2d");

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

function Picture({ graph, thread: { shape, nodes: states, taken }, urgent }) {
  const used = new Set(taken.map((pair) => JSON.stringify(pair)));
  const wasTaken = (edge) => used.has(JSON.stringify([edge.source, edge.target]));
  function drawn(node) {
    const Kind = node.group ? Group : isTip(node) ? Tip : Node;
    const state = Object.hasOwn(states, node.id) ? states[node.id] : null;
    return html`<${Kind} key=${node.id} node=${node} at=${graph.node(key(node.id))} state=${state} isUrgent=${node === urgent} />`;
  }
  return html`
    <defs><${Arrow} id="arrow" /><${Arrow} id="arrow-taken" /></defs>
    <g>${shape.nodes.filter((node) => node.group).map(drawn)}</g>
    <g>${shape.edges.map((edge) => html`<${Edge} edge=${edge} graph=${graph} wasTaken=${wasTaken(edge)} />`)}</g>
    <g>${shape.nodes.filter((node) => !node.group).map(drawn)}</g>
  `;
}

const Arrow = ({ id }) =>
  html`<marker id=${id} orient="auto" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="8" markerHeight="8" markerUnits="userSpaceOnUse">
    <path d="M0 .5L8 4L0 7.5z" />
  </marker>`;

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

function Edge({ edge, graph, wasTaken }) {
  const [source, target] = [key(edge.source), key(edge.target)];
  const { d, x, y, anchor = "middle" } = source === target ? loop(graph.node(source)) : curve(graph.edge(source, target));
  return html`<g class="edge ${wasTaken ? "taken" : ""} ${edge.conditional ? "conditional" : ""}">
    <path d=${d} marker-end=${wasTaken ? "url(#arrow-taken)" : "url(#arrow)"} />
    ${edge.label && html`<text x=${x} y=${y + 4} text-anchor=${anchor}>${clip(edge.label, 24)}</text>`}
  </g>`;
}

const Placed = ({ at: { x, y, width, height }, rx, children, ...rest }) =>
  html`<g transform="translate(${x - width / 2} ${y - height / 2})" ...${rest}><rect width=${width} height=${height} rx=${rx} />${children}</g>`;

const Group = ({ node, at, state }) =>
  html`<${Placed} at=${at} rx="12" class="group" data-look=${look(state?.status ?? "idle")}><text x="8" y="12">${label(node)}</text><//>`;

const Tip = ({ node, at }) => html`<${Placed} at=${at} rx="11" class="tip"><text x=${at.width / 2} y="15">${label(node)}</text><//>`;

function Node({ node, at, state, isUrgent }) {
  const isChosen = usePlace().node === node.id;
  const counts = Object.entries(state?.tasks ?? {});
  const isLone = counts.length === 1 && counts[0][1] === 1;
  const caption = isLone ? state.status : counts.map(([status, n]) => `${number(n)} ${status}`).join(" · ") || "not run";
  const choose = () => adjust({ node: isChosen ? null : node.id, tab: "timeline", end: null });
  function onKeyDown(event) {
    if (![" ", "Enter"].includes(event.key)) return;
    event.preventDefault();
    choose();
  }
  return html`<${Placed} at=${at} rx="9" class="node ${isUrgent ? "urgent" : ""}" data-look=${look(state?.status ?? "idle")} role="button" tabindex="0"
    aria-label="${node.id}: ${caption}" aria-pressed=${isChosen} onClick=${choose} onKeyDown=${onKeyDown}>
    <title>${node.id}: ${caption}</title>
    ${state ? html`<${Icon} name=${look(state.status)} x="11" y="14" width="16" height="16" />` : html`<circle cx="19" cy="22" r="4" />`}
    <text class="name" x="35" y="19">${label(node)}</text>
    <text class="caption" x="35" y="34">${clip(caption, Math.floor((at.width - 38) / 5.3))}</text>
  <//>`;
}
