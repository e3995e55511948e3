// Everything that waits for a person.
//
// While the pointer is over the cards, none of them moves: one that has been dealt with leaves a gap of its
// own height, and new ones go to the end.

import { read } from "./api.js";
import { needsWaking, Resume } from "./controls.js";
import { className } from "./format.js";
import { Turner, useCursor } from "./paging.js";
import { Badge, Empty, Problem, Since } from "./parts.js";
import { beside, link } from "./place.js";
import { useLoaded } from "./poll.js";
import { pausedBefore, Questions } from "./questions.js";
import { Waits } from "./thread/alerts.js";
import { html, useRef, useState } from "./ui.js";

export function Inbox({ server }) {
  const pages = useCursor();
  const load = async () => ({ ...(await read("inbox", { before: pages.before })), before: pages.before });
  const { data, error } = useLoaded(load, [pages.before], () => 2000);
  return html`<div class="inbox">
    <header><h1>Inbox</h1><p>Runs that wait for a person, newest first.</p></header>
    ${error && html`<${Problem} error=${error} />`}
    ${data && html`<${Cards} key=${data.before} threads=${data.threads} server=${server} /><${Turner} pages=${pages} next=${data.next} />`}
  </div>`;
}

function Cards({ threads, server }) {
  const [isHeld, setHeld] = useState(false);
  const list = useRef();
  const shown = useRef([]);
  const byId = new Map(threads.map((thread) => [thread.thread, thread]));
  const heights = isHeld ? [...list.current.children].map((card) => `${card.getBoundingClientRect().height}px`) : [];
  shown.current = [...new Set([...(isHeld ? shown.current : []), ...byId.keys()])];
  function card(id, n) {
    const style = { minHeight: heights[n] };
    if (byId.has(id)) return html`<${Card} key=${id} thread=${byId.get(id)} style=${style} />`;
    return html`<div key=${id} class="card gone" style=${style}>${id} no longer waits here.</div>`;
  }
  if (!shown.current.length) return html`<${Nothing} server=${server} />`;
  // A finger leaves the screen after each tap, and has not left the list by that.
  const onPointerLeave = (event) => event.pointerType === "touch" || setHeld(false);
  return html`<div class="cards" ref=${list} onPointerOver=${() => setHeld(true)} onPointerLeave=${onPointerLeave}>${shown.current.map(card)}</div>`;
}

const Nothing = ({ server }) =>
  html`<${Empty} title="Nothing is waiting for you">
    A run that asks a question or reaches a breakpoint appears here.${" "}
    ${!server.graphs.length && html`To start and answer runs from here, serve their graph: <code>retoma serve app.py:graph</code>`}
  <//>`;

function Card({ thread, style }) {
  const { status, questions, waits, error, served } = thread;
  return html`<article class="card" style=${style}>
    <header>
      <a href=${link(beside({ thread: thread.thread }))}>${thread.thread}</a>
      ${thread.graph && html`<span class="tag">${thread.graph}</span>`}
      ${status !== "paused" && html`<${Badge} status=${status} />`}
      <${Since} time=${thread.updated} />
    </header>
    ${questions.length > 0 && html`<${Questions} thread=${thread} />`}
    ${status === "failed" && error && html`<p class="note more">Another task failed with ${className(error)}. An answer tries that one again too.</p>`}
    ${waits.length > 0 &&
    html`<div class="question"><div><${Waits} thread=${thread} /></div>${served && needsWaking(thread) && html`<${Resume} thread=${thread} />`}</div>`}
    ${!questions.length && !waits.length &&
    html`<div class="question"><p>${error ?? pausedBefore(thread.next)}</p>${served && html`<${Resume} thread=${thread} />`}</div>`}
  </article>`;
}
