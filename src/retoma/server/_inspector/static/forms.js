// The forms that start a run, edit a state and fork a thread.

import { edit, fork, start } from "./actions.js";
import { choice, dialog, editor, field } from "./dialog.js";
import { h } from "./dom.js";
import { blank, parseTyped, pretty } from "./json.js";
import { go, place } from "./place.js";
import { notify } from "./widgets.js";

function idInput(prefix, attributes) {
  const [random] = crypto.getRandomValues(new Uint32Array(1));
  return h("input", { value: `${prefix}-${random.toString(36)}`, required: true, spellcheck: "false", ...attributes });
}

/** On a new thread, or with new input on the one that is given. */
export function startForm(server, thread) {
  const graph = choice(thread ? [thread.graph] : server.graphs.map(({ name }) => name));
  const id = idInput("run", thread && { value: thread.thread, readonly: true });
  const draft = () => pretty(blank(server.graphs.find(({ name }) => name === graph.value).input) ?? {});
  const input = editor(draft());
  graph.addEventListener("change", () => (input.value = draft()));
  dialog({
    title: thread ? "New input" : "New run",
    body: [field("Graph", graph), field("Thread", id), field("Input", input, "As JSON.")],
    action: "Start",
    async submit() {
      await start({ thread: id.value, graph: graph.value }, parseTyped(input.value, "The input"));
      go({ thread: id.value });
    },
  });
}

export function editForm(thread) {
  const values = editor("{}");
  const writers = thread.shape.nodes.filter((node) => !node.parent && !node.name.startsWith("__"));
  const node = choice(writers.map(({ name }) => name));
  node.prepend(h("option", { value: "" }, "The last one that ran"));
  node.value = "";
  const keys = thread.keys.length ? ` The state has: ${thread.keys.join(", ")}.` : "";
  dialog({
    title: "Edit the state",
    body: [
      field("Update", values, `JSON with only the keys to write. Reducers apply, as they do to a node's result.${keys}`),
      field("As node", node, "Its edges decide what runs next."),
    ],
    action: "Save",
    async submit() {
      await edit(thread, parseTyped(values.value, "The update"), node.value);
      notify("The state was edited.");
      go({ ...place(), tab: "state", checkpoint: null });
    },
  });
}

export function forkForm(thread, from) {
  const id = idInput(`${thread.thread}-fork`);
  const note = "The copy does not run until it is resumed. Its unfinished tasks are new ones, so their effects run again.";
  dialog({
    title: from ? `Fork from step ${from.step}` : "Fork this thread",
    body: field("New thread", id, note),
    action: "Fork",
    async submit() {
      const copy = await fork(thread, from?.checkpoint, id.value);
      go({ thread: copy.thread_id, graph: place().graph });
    },
  });
}
