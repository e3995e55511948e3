// A JSON value as a tree. Only what is open is built, a page at a time.

import { h } from "./dom.js";
import { clip, count, number } from "./format.js";
import { isContainer } from "./json.js";
import { button } from "./widgets.js";

const ITEMS = 50;
const MOST_ITEMS = 1000; // pages double up to this
const CHARACTERS = 600;

/** `opened` remembers, by path, what the person has opened or closed. */
export function tree(value, { depth = 1, opened = new Map(), path = "" } = {}) {
  const options = { depth, opened, path };
  return h("div.tree", null, hasItems(value) ? items(value, options) : scalar(value));
}

/** One named value, as a line of a tree. */
export function entry(name, value, { depth = 1, opened = new Map(), path = "" } = {}) {
  const label = h("span.key", null, name);
  if (!hasItems(value)) return h("div.leaf", null, label, scalar(value));
  const inner = { depth: depth - 1, opened, path: `${path}/${name}` };
  const summary = h("summary", { "data-key": inner.path }, label, h("span.gist", null, gist(value)));
  const { __type__: type, ...fields } = Array.isArray(value) ? {} : value;
  const shown = typeof type === "string" ? fields : value; // its type is in its gist
  const details = h("details", null, summary);
  const build = () => details.open && details.children.length === 1 && details.append(items(shown, inner));
  details.open = opened.get(inner.path) ?? (depth > 0 && Object.keys(value).length <= 12);
  summary.addEventListener("click", () => opened.set(inner.path, !details.open));
  details.addEventListener("toggle", build);
  build();
  return details;
}

const hasItems = (value) => isContainer(value) && Object.keys(value).length > 0;

function gist(value) {
  if (Array.isArray(value)) return count(value.length, "item");
  const kind = typeof value.__type__ === "string" ? value.__type__ : count(Object.keys(value).length, "key");
  const isMessage = kind.includes("Message") && "content" in value;
  const text = isMessage ? said(value) : [value.content, ...Object.values(value)].find((v) => typeof v === "string" && v && v !== kind);
  return clip(text ? `${kind} · ${text}` : kind, 160);
}

/** A LangChain message's text, which may be in blocks, and the tools that it calls. */
function said({ content, tool_calls: calls }) {
  const texts = [content].flat().map((block) => block?.text ?? block);
  const called = [calls ?? []].flat().map((call) => `calls ${call?.name}`);
  return [...texts, ...called].filter((text) => typeof text === "string" && text).join(" · ");
}

function items(value, options) {
  const keys = Object.keys(value);
  const list = h("div.items");
  function page(start) {
    const end = start + Math.min(Math.max(ITEMS, start), MOST_ITEMS);
    list.append(...keys.slice(start, end).map((key) => entry(key, value[key], options)));
    if (end >= keys.length) return;
    const label = `Show more (${number(keys.length - end)} left)`;
    const more = button(label, () => (more.remove(), page(end)), { kind: "link" });
    list.append(more);
  }
  page(0);
  return list;
}

function scalar(value) {
  if (typeof value !== "string" || !value) return h("span.literal", null, JSON.stringify(value));
  const text = h("span.text", null, clip(value, CHARACTERS));
  if (value.length > CHARACTERS) {
    text.append(button(`Show all ${count(value.length, "character")}`, () => text.replaceChildren(value), { kind: "link" }));
  }
  return text;
}
