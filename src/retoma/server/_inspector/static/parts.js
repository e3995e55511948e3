// Small components that every view shares.

import { ago, moment, number } from "./format.js";
import { html, shared, useLayoutEffect, useRef, useState } from "./ui.js";

const ICONS = {
  done: "M3.5 8.5l3 3 6-7",
  reused: "M3 8a5 5 0 1 0 1.6-3.7L3 6M3 2.5V6h3.5",
  running: "M8 2.5A5.5 5.5 0 1 1 2.5 8",
  retrying: "M13 8a5 5 0 1 1-1.6-3.7L13 6M13 2.5V6H9.5",
  failed: "M4.5 4.5l7 7M11.5 4.5l-7 7",
  waiting: "M6 4v8M10 4v8",
  doubt: "M5.5 6a2.5 2.5 0 1 1 3.6 2.2C8.4 8.6 8 9 8 9.8M8 12.5v.1",
  stopped: "M4.5 4.5h7v7h-7z",
  next: "M5.5 3.5l6.5 4.5-6.5 4.5z",
  inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.5h3l1-1.5H14",
  chart: "M3 13V8M8 13V3M13 13V6",
  filter: "M2.5 4h11M4.5 8h7M6.5 12h3",
  theme: "M13.5 9.5A5.7 5.7 0 0 1 6.5 2.5a5.7 5.7 0 1 0 7 7z",
  keys: "M1.5 4h13v8h-13zM5.5 9.5h5M4.5 6.7h.1M8 6.7h.1M11.5 6.7h.1",
  list: "M2.5 4h11M2.5 8h11M2.5 12h11",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  fit: "M3 6V3h3M10 3h3v3M13 10v3h-3M6 13H3v-3",
};

// Statuses of threads, tasks and effects that look alike.
const LOOKS = {
  finished: "done", paused: "waiting", retry: "retrying", handled: "retrying", rejected: "failed",
  crashed: "failed", damaged: "failed", in_doubt: "doubt", queued: "next", sleeping: "waiting",
  rescued: "retrying", tool_error: "failed", error: "failed", cut_off: "stopped", no_result: "stopped",
};

export const look = (status) => LOOKS[status] ?? status;

export const Icon = ({ name, ...rest }) =>
  html`<svg class="icon icon-${name}" viewBox="0 0 16 16" aria-hidden="true" ...${rest}><path d=${ICONS[name]} /></svg>`;

export const Badge = ({ status }) =>
  html`<span class="badge" data-look=${look(status)}><${Icon} name=${look(status)} />${status.replace("_", " ")}</span>`;

/** `kind` is plain, primary, quiet, link, chip or tab. */
export const Button = ({ kind = "plain", ...rest }) => html`<button type="button" class="button ${kind}" ...${rest} />`;

export const IconButton = ({ icon, label, ...rest }) =>
  html`<${Button} kind="quiet" title=${label} aria-label=${label} ...${rest}><${Icon} name=${icon} /><//>`;

export const Empty = ({ title, children }) => html`<div class="empty"><h2>${title}</h2>${children && html`<p>${children}</p>`}</div>`;
export const Problem = ({ error }) => html`<p class="problem" role="alert">${error.message}</p>`;

/** Its children are drawn, and so read what they need, only while it is open. */
export function Fold({ summary, children, ...rest }) {
  const [isOpen, setOpen] = useState(false);
  return html`<details onToggle=${(event) => setOpen(event.currentTarget.open)} ...${rest}><summary>${summary}</summary>${isOpen && children}</details>`;
}

const minutes = shared(0);
setInterval(() => minutes.set(Date.now()), 15000);

/** How long ago. */
export function Since({ time }) {
  minutes.use();
  return html`<time datetime=${time} title=${moment(time)}>${ago(time)}</time>`;
}

/** The controls of a page `[start, end)` of a list shown newest first. `turn(null)` follows the newest. */
export function Pager({ page: { start, end, total, size }, turn }) {
  if (total <= size) return null;
  const step = (label, to, disabled) => html`<${Button} kind="quiet" disabled=${disabled} onClick=${() => turn(to)}>${label}<//>`;
  return html`<nav class="pager" aria-label="Pages">
    <span>${number(start + 1)}–${number(end)} of ${number(total)}</span>
    ${step("Newest", null, end === total)}
    ${step("Newer", end + size < total ? end + size : null, end === total)}
    ${step("Older", start, start === 0)}
    ${step("Oldest", size, start === 0)}
  </nav>`;
}

/** A list of links that is one stop for Tab, with the arrow keys inside it. */
export function Links({ pane, ...rest }) {
  const own = useRef();
  const list = pane ?? own;
  const links = () => [...list.current.querySelectorAll("a")];
  function settle() {
    const all = links();
    const stop = all.find((a) => a === document.activeElement) ?? all.find((a) => a.ariaCurrent) ?? all[0];
    for (const a of all) a.tabIndex = a === stop ? 0 : -1;
  }
  function move(event) {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!by || !links().includes(event.target)) return;
    event.preventDefault();
    links()[links().indexOf(event.target) + by]?.focus();
  }
  useLayoutEffect(settle);
  return html`<nav ref=${list} onFocusIn=${settle} onKeyDown=${move} ...${rest} />`;
}
