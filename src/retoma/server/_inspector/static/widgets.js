// Small parts that several panels share.

import { h, svg } from "./dom.js";
import { ago, moment, number } from "./format.js";
import { ICONS, look } from "./parts.js";

export { look };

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

export { notify, notifyFailure } from "./notices.js";
