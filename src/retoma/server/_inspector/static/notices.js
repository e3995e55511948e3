// Short messages in the corner: how an action went, and whether the server is away.

import { IconButton } from "./parts.js";
import { html, shared } from "./ui.js";

const notices = shared([]);
/** Set by every request, so it says what the latest one found. */
export const isAway = shared(false);

const dismiss = (notice) => notices.set(notices.get().filter((other) => other !== notice));

/** Tell the person something. A failure stays until it is dismissed. */
export function notify(text, { failure = false } = {}) {
  const notice = { text, failure };
  const kept = notices.get().filter((earlier) => earlier.failure && earlier.text !== text);
  notices.set([...kept, notice]);
  if (!failure) setTimeout(() => dismiss(notice), 4000);
}

export const notifyFailure = (error) => notify(error.message, { failure: true });

export function Notices() {
  const one = (notice) =>
    html`<div class="notice" key=${notice.text} role=${notice.failure ? "alert" : "status"}>
      <span>${notice.text}</span>
      <${IconButton} icon="failed" label="Dismiss" onClick=${() => dismiss(notice)} />
    </div>`;
  return html`<div id="notices">
    ${notices.use().map(one)}
    ${isAway.use() && html`<div class="notice" role="alert">The server cannot be reached. Trying again…</div>`}
  </div>`;
}
