// Small parts that several panels share.

import { h, svg } from "./dom.js";
import { ago, moment, number } from "./format.js";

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
};

export const look = (status) => LOOKS[status] ?? status;

export function icon(name, attributes) {
  const path = svg("path", { d: ICONS[name] });
  return svg("svg", { class: `icon icon-${name}`, viewBox: "0 0 16 16", "aria-hidden": "true", ...attributes }, path);
}

export function badge(status) {
  return h("span.badge", { "data-look": look(status) }, icon(look(status)), status.replace("_", " "));
}

export function button(label, onclick, { kind = "plain", ...attributes } = {}) {
  return h(`button.button.${kind}`, { type: "button", "data-key": label, onclick, ...attributes }, label);
}

export function iconButton(name, label, onclick) {
  return h("button.button.quiet", { type: "button", title: label, "aria-label": label, onclick }, icon(name));
}

/** How long ago. It is kept up to date in place, because a redraw would close what the person has opened. */
export const since = (time) => h("time", { datetime: time, title: moment(time) }, ago(time));
setInterval(() => document.querySelectorAll("time[datetime]").forEach((time) => (time.textContent = ago(time.dateTime))), 15000);

export const empty = (title, ...text) => h("div.empty", null, h("h2", null, title), text.map((t) => t && h("p", null, t)));
export const problem = (error) => h("p.problem", { role: "alert" }, error.message);

/** The controls of a page `[start, end)` of a list shown newest first. `go(null)` follows the newest. */
export function pager({ start, end, total, size }, go) {
  if (total <= size) return null;
  const step = (label, to, disabled) => button(label, () => go(to), { kind: "quiet", disabled });
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h("span", null, `${number(start + 1)}–${number(end)} of ${number(total)}`),
    step("Newest", null, end === total),
    step("Newer", end + size < total ? end + size : null, end === total),
    step("Older", start, start === 0),
    step("Oldest", size, start === 0),
  );
}

/** Make a list of links one stop for Tab, with the arrow keys inside it. Call the result after each redraw. */
export function oneStop(list) {
  const links = () => [...list.querySelectorAll("a")];
  function settle() {
    const all = links();
    const stop = all.find((a) => a === document.activeElement) ?? all.find((a) => a.hasAttribute("aria-current")) ?? all[0];
    for (const a of all) a.tabIndex = a === stop ? 0 : -1;
  }
  list.addEventListener("focusin", settle);
  list.addEventListener("keydown", (event) => {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!by || !links().includes(event.target)) return;
    event.preventDefault();
    links()[links().indexOf(event.target) + by]?.focus();
  });
  return settle;
}

export const notifyFailure = (error) => notify(error.message, { failure: true });

/** Tell the person something. A failure stays until it is dismissed. */
export function notify(text, { failure = false } = {}) {
  const close = iconButton("failed", "Dismiss", () => notice.remove());
  const notice = h("div.notice", { role: failure ? "alert" : "status" }, h("span", null, text), close);
  const notices = document.getElementById("notices");
  if (!failure) for (const earlier of notices.querySelectorAll("[role=status]")) earlier.remove();
  notices.append(notice);
  if (!failure) setTimeout(() => notice.remove(), 4000);
  return notice;
}
