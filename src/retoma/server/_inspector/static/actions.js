// What a person can do to a thread. Each goes through the server's public API.

import { request } from "./api.js";
import { refreshAll } from "./poll.js";
import { notify } from "./widgets.js";

async function post(path, body = {}) {
  try {
    return await request("POST", path, body);
  } finally {
    refreshAll();
  }
}

const at = (id) => `threads/${encodeURIComponent(id)}`;
const run = ({ thread, graph }, body) => post(`${at(thread)}/runs`, { assistant_id: graph, multitask_strategy: "reject", ...body });

export const start = (thread, input) => run(thread, { input, if_not_exists: "create" });
export const resume = (thread) => run(thread);
/** By the question's id, so that it cannot reach a question that was asked since. */
export const answer = (thread, id, value) => run(thread, { command: { resume: { [id]: value } } });
export const cancel = ({ thread }) => post(`${at(thread)}/cancel`);
export const edit = ({ thread }, values, node) => post(`${at(thread)}/state`, { values, as_node: node || undefined });
export const fork = ({ thread }, checkpoint, id) => post(`${at(thread)}/copy`, { checkpoint_id: checkpoint, thread_id: id });

/** Carry out a button's action, once at a time, and say how it went. */
export async function attempt({ currentTarget: control }, action, done) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await action();
    notify(done);
  } catch (error) {
    notify(error.message, { failure: true });
  }
  control.ariaBusy = null;
}
