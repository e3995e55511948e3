// One difference between two states: its two sides, or a text with its edits marked.

import { count, keyName } from "../format.js";
import { Tree } from "../tree.js";
import { html } from "../ui.js";

/** Part of a list, under the indices that it has in the whole. */
const numbered = (part, first) => (first == null ? part : Object.fromEntries(part.map((item, n) => [first + n, item])));

const PARTS = {
  same: (text) => text,
  removed: (text) => html`<del>${text}</del>`,
  added: (text) => html`<ins>${text}</ins>`,
  skipped: (length) => html`<span class="tag">${count(length, "unchanged character")}</span>`,
};

export function Change({ change, children }) {
  const side = (name, sign) =>
    name in change && html`<div class="side ${name}"><span class="sign">${sign}</span><${Tree} value=${numbered(change[name], change.index)} /></div>`;
  return html`<div class="change">
    <p><code>${keyName(change.path)}</code><span class="dim">${change.change}</span>${children}</p>
    ${side("before", "−")}
    ${side("after", "+")}
    ${change.parts && html`<div class="edits text">${change.parts.map(([kind, part]) => PARTS[kind](part))}</div>`}
  </div>`;
}
