// Building elements. A string child always becomes a text node: nothing here parses HTML.

import { usePlace } from "./place.js";
import { html, useLayoutEffect, useRef } from "./ui.js";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of present(children)) element.append(child);
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** An element, from a tag with its classes: h("p.note", {title}, "text"). */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replace an element's children. The focus stays on the control with the same `data-key`. */
export function show(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...present(children));
  if (!key) return;
  [...parent.querySelectorAll("[data-key]")].find((e) => e.dataset.key === key)?.focus({ preventScroll: true });
}

/** A function that draws data into `parent`, and leaves it alone while the data stays the same. */
export function region(parent, draw) {
  let drawn;
  return (...data) => {
    const text = JSON.stringify(data);
    if (text !== drawn) show(parent, draw(...data));
    drawn = text;
  };
}

/** Scroll `pane`, and nothing around it, to centre an element that is out of its sight. */
export function reveal(pane, element) {
  if (!element) return;
  const [outer, inner] = [pane.getBoundingClientRect(), element.getBoundingClientRect()];
  const by = (from, to) => (inner[from] < outer[from] || inner[to] > outer[to] ? (inner[from] + inner[to] - outer[from] - outer[to]) / 2 : 0);
  pane.scrollBy(by("left", "right"), by("top", "bottom"));
}

/** Elements from `draw()`, inside a component. They are made again when `from` changes. */
export function Drawn({ from, draw, ...rest }) {
  const holder = useRef();
  useLayoutEffect(() => void show(holder.current, draw()), [JSON.stringify(from)]);
  return html`<div ref=${holder} ...${rest} />`;
}

/** A view that draws itself, {element, moved, stop}, inside a component. */
export function Mounted({ make }) {
  const [holder, view] = [useRef(), useRef()];
  useLayoutEffect(() => {
    show(holder.current, (view.current = make()).element);
    return view.current.stop;
  }, []);
  useLayoutEffect(() => void view.current.moved?.(), [usePlace()]);
  return html`<div ref=${holder} style=${{ display: "contents" }} />`;
}
