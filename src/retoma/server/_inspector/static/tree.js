// A JSON value as a tree. Only what is open is drawn, a page at a time, and it stays open as the value changes.

import { clip, count, number } from "./format.js";
import { isContainer } from "./json.js";
import { Button } from "./parts.js";
import { html, useState } from "./ui.js";

const ITEMS = 50;
const MOST_ITEMS = 1000; // pages double up to this
const CHARACTERS = 600;

const hasItems = (value) => isContainer(value) && Object.keys(value).length > 0;

/** Small parts start open, down to `depth`. */
export const Tree = ({ value, depth = 1 }) =>
  html`<div class="tree"><${hasItems(value) ? Items : Scalar} value=${value} depth=${depth} /></div>`;

/** One named value, as a line of a tree. */
export function Entry({ name, value, depth = 1, opened = false }) {
  const [isOpen, setOpen] = useState(opened || (depth > 0 && Object.keys(value ?? {}).length <= 12));
  const label = html`<span class="key">${name}</span>`;
  if (!hasItems(value)) return html`<div class="leaf">${label}<${Scalar} value=${value} /></div>`;
  const { __type__: type, ...fields } = Array.isArray(value) ? {} : value;
  const shown = typeof type === "string" ? fields : value; // its type is in its gist
  return html`<details open=${isOpen} onToggle=${(event) => setOpen(event.target.open)}>
    <summary>${label}<span class="gist">${gist(value)}</span></summary>
    ${isOpen && html`<${Items} value=${shown} depth=${depth - 1} />`}
  </details>`;
}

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

function Items({ value, depth }) {
  const [most, setMost] = useState(ITEMS);
  const keys = Object.keys(value);
  const showMore = () => setMost(most + Math.min(most, MOST_ITEMS));
  return html`<div class="items">
    ${keys.slice(0, most).map((key) => html`<${Entry} key=${key} name=${key} value=${value[key]} depth=${depth} />`)}
    ${keys.length > most && html`<${Button} kind="link" onClick=${showMore}>Show more (${number(keys.length - most)} left)<//>`}
  </div>`;
}

function Scalar({ value }) {
  const [isWhole, setWhole] = useState(false);
  if (typeof value !== "string" || !value) return html`<span class="literal">${JSON.stringify(value)}</span>`;
  if (isWhole || value.length <= CHARACTERS) return html`<span class="text">${value}</span>`;
  return html`<span class="text">
    ${clip(value, CHARACTERS)}
    <${Button} kind="link" onClick=${() => setWhole(true)}>Show all ${count(value.length, "character")}<//>
  </span>`;
}
