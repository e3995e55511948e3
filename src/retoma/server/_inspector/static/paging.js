// Paging through a list that the server reads by cursor.

import { Button } from "./parts.js";
import { html, useState } from "./ui.js";

/** It goes back to the first page when `filters`, a string, changes. */
export function useCursor(filters = "") {
  const [kept, keep] = useState({ filters, cursors: [] });
  const cursors = kept.filters === filters ? kept.cursors : [];
  return { cursors, before: cursors.at(-1), turn: (to) => keep({ filters, cursors: to }) };
}

export function Turner({ pages: { cursors, before, turn }, next }) {
  if (!next && !cursors.length) return null;
  return html`<div class="pager">
    <span>Page ${cursors.length + 1}</span>
    <${Button} kind="quiet" disabled=${!cursors.length} onClick=${() => turn(cursors.slice(0, -1))}>Newer<//>
    <${Button} kind="quiet" disabled=${!next} onClick=${() => next === before || turn([...cursors, next])}>Older<//>
  </div>`;
}
