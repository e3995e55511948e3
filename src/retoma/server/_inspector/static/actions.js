// What a person can do to a thread. Each goes through the server's public API, with the revision of the
// thread that the person saw, so the server refuses it if someone else has acted since.

import { request } from "./api.js";
import { useSubmit } from "./dialog.js";
import { notify, notifyFailure } from "./notices.js";
import { Button } from "./parts.js";
import { hurry } from "./poll.js";
import { withSettings } from "./settings.js";
import { html } from "./ui.js";

function at(id) {
  // A browser would read these as steps of the path, however they were escaped, and call another route.
  if (id === "." || id === "..") throw new Error(`A browser cannot act on a thread whose id is "${id}".`);
  return `threads/${encodeURIComponent(id)}`;
}

const post = (path, body = {}) => request("POST", path, body).finally(hurry);

/** This leaves the page as it is, for a caller that starts many. */
export function createRun({ thread, graph, revision }, body) {
  const streamed = { stream_mode: ["messages-tuple"], stream_subgraphs: true }; // for the chat
  const fixed = { assistant_id: graph, if_revision: revision, multitask_strategy: "reject", ...streamed };
  return request("POST", `${at(thread)}/runs`, { ...body, ...fixed });
}

const run = (thread, body) => createRun(thread, body).finally(hurry);
const goOn = (thread, body) => withSettings(thread, (settings) => run(thread, { ...settings, ...body }));

export const start = (thread, input, settings) => run(thread, { ...settings, input, if_not_exists: "create" });
export const resume = (thread, budget) => goOn(thread, { budget });
export const answer = (thread, id, value) => goOn(thread, { command: { resume: { [id]: value } } });
export const cancel = ({ thread, revision }) => post(`${at(thread)}/cancel?if_revision=${encodeURIComponent(revision)}`);
export const fork = ({ thread }, checkpoint, id) => post(`${at(thread)}/copy`, { checkpoint_id: checkpoint, thread_id: id });

export async function edit({ thread, graph, fitting, revision }, body) {
  // An edit names no graph, so the thread has to name the one that the person chose.
  if (fitting.includes(graph)) await request("PATCH", at(thread), { metadata: { graph_id: graph } });
  return post(`${at(thread)}/state`, { ...body, if_revision: revision });
}

export const reopen = (thread) => edit(thread, { as_node: "__reopen__" });
export const exists = (id) => request("GET", at(id)).then(Boolean, (error) => (error.status === 404 ? false : Promise.reject(error)));

/** A button that carries out `act`, and says how it went. */
export function Action({ act, done, ...rest }) {
  const attempt = () => Promise.resolve().then(act).catch((error) => (notifyFailure(error), false));
  const { onSubmit, isBusy } = useSubmit(attempt, () => notify(done));
  return html`<${Button} aria-busy=${isBusy} onClick=${onSubmit} ...${rest} />`;
}
