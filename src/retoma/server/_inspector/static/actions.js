// What a person can do to a thread. Each goes through the server's public API.

import { request } from "./api.js";
import { hurry } from "./poll.js";
import { withSettings } from "./settings.js";
import { notify, notifyFailure } from "./widgets.js";

const post = (path, body = {}) => request("POST", path, body).finally(hurry);

function at(id) {
  // A browser would read these as steps of the path, however they were escaped, and call another route.
  if (id === "." || id === "..") throw new Error(`A browser cannot act on a thread whose id is "${id}".`);
  return `threads/${encodeURIComponent(id)}`;
}

const run = ({ thread, graph }, body) => post(`${at(thread)}/runs`, { ...body, stream_mode: ["messages-tuple"], assistant_id: graph, multitask_strategy: "reject" });
const goOn = (thread, body) => withSettings(thread, (settings) => run(thread, { ...settings, ...body }));

export const start = (thread, input, settings) => run(thread, { ...settings, input, if_not_exists: "create" });
export const resume = (thread) => goOn(thread);
/** By the question's id, so that it cannot reach a question that was asked since. */
export const answer = (thread, id, value) => goOn(thread, { command: { resume: { [id]: value } } });
export const cancel = ({ thread }) => post(`${at(thread)}/cancel`);
export const fork = ({ thread }, checkpoint, id) => post(`${at(thread)}/copy`, { checkpoint_id: checkpoint, thread_id: id });

export async function edit({ thread, graph, fitting }, values, node) {
  // An edit names no graph, so the thread has to name the one that the person chose.
  if (fitting.includes(graph)) await request("PATCH", at(thread), { metadata: { graph_id: graph } });
  return post(`${at(thread)}/state`, { values, as_node: node || undefined });
}

export const exists = (id) => request("GET", at(id)).then(Boolean, (error) => (error.status === 404 ? false : Promise.reject(error)));

/** Carry out a button's action, once at a time, and say how it went. One that gives false was called off. */
export async function attempt({ currentTarget: control }, action, done) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    if ((await action()) !== false) notify(done);
  } catch (error) {
    notifyFailure(error);
  }
  control.ariaBusy = null;
}
