// The forms that start a run, edit a state and fork a thread.

import { edit, exists, fork, start } from "./actions.js";
import { read } from "./api.js";
import { choice, dialog, editor, field, folded } from "./dialog.js";
import { h, show } from "./dom.js";
import { nodes } from "./format.js";
import { blank, isRecord, parseTyped, pretty } from "./json.js";
import { go, place } from "./place.js";
import { lastSettings, missingNote, settingsField } from "./settings.js";
import { button, notify, notifyFailure } from "./widgets.js";

function idInput(prefix) {
  const [random] = crypto.getRandomValues(new Uint32Array(1));
  return h("input", { value: `${prefix}-${random.toString(36)}`, required: true, spellcheck: "false" });
}

/** The input and the settings of a run of this graph. */
function runFields(graph, { settings = {}, missing = [] } = {}) {
  const input = editor(pretty(blank(graph.input) ?? {}));
  const given = settingsField(settings, graph.context);
  const more = folded("Config and context", missingNote(missing), given.element);
  more.open = Boolean(graph.context) || missing.length > 0;
  function send(thread) {
    const value = parseTyped(input.value, "The input");
    if (value === null) throw new Error("The input cannot be null.");
    return start({ thread, graph: graph.name }, value, given.value());
  }
  return { elements: [field("Input", input, "As JSON."), more], send };
}

export function startForm(server) {
  const [graph, id, rest] = [choice(server.graphs.map(({ name }) => name)), idInput("run"), h("div.fields")];
  let fields;
  const draft = () => show(rest, (fields = runFields(server.graphs[graph.selectedIndex])).elements);
  graph.addEventListener("change", draft);
  draft();
  dialog({
    title: "New run",
    body: [field("Graph", graph), field("Thread", id), rest],
    action: "Start",
    async submit() {
      if (await exists(id.value)) throw new Error("There is a thread with this id. Choose another, or open it and use New input.");
      await fields.send(id.value);
      go({ thread: id.value });
    },
  });
}

export function inputForm(server, thread) {
  const pending = nodes({ ...thread.cut.run, ...thread.cut.route, ...thread.cut.waiting });
  lastSettings(thread).then((last) => {
    const fields = runFields(server.graphs.find(({ name }) => name === thread.graph), last);
    dialog({
      title: "New input",
      body: [pending && h("p.warning", { "data-look": "waiting" }, `This drops the work that is pending: ${pending}.`), fields.elements],
      action: "Start",
      submit: () => fields.send(thread.thread),
    });
  }, notifyFailure);
}

export function editForm(thread) {
  read("editable", { thread: thread.thread, graph: thread.graph }).then((state) => openEditForm(thread, state), notifyFailure);
}

/** `keys` has a draft for each key of the state. One that has no keys is edited `whole`. */
function openEditForm(thread, { keys, whole }) {
  const values = editor(pretty(keys ? {} : whole));
  const writers = thread.shape.nodes.filter((node) => !node.parent && !node.name.startsWith("__"));
  const node = choice(writers.map(({ name }) => name));
  node.prepend(h("option", { value: "" }, "The last one that ran"));
  node.value = "";

  function add(key) {
    try {
      const typed = parseTyped(values.value, "The update");
      values.value = pretty(Object.hasOwn(typed, key) ? typed : { ...typed, [key]: keys[key] });
      values.focus();
    } catch (error) {
      values.setCustomValidity(error.message);
      values.reportValidity();
      values.setCustomValidity("");
    }
  }

  const chips = keys && h("div.chips", null, h("small", null, "Add a key:"), Object.keys(keys).map((key) => button(key, () => add(key), { kind: "chip" })));
  const hint = keys ? "Only the keys to write. One with a reducer is merged, not replaced." : "It is written as a node's result is.";
  dialog({
    title: "Edit the state",
    body: [field("Update", values, `${hint} Each value is saved as plain JSON.`), chips, field("As node", node, "Its edges decide what runs next.")],
    action: "Save",
    async submit() {
      const update = parseTyped(values.value, "The update");
      const unknown = keys && isRecord(update) && Object.keys(update).find((key) => !Object.hasOwn(keys, key));
      if (unknown) throw new Error(`The state has no key "${unknown}".`);
      await edit(thread, update, node.value);
      notify("The state was edited.");
      go({ ...place(), tab: "state", checkpoint: null });
    },
  });
}

export function forkForm(thread, from) {
  const id = idInput(`${thread.thread}-fork`);
  const note = "The copy does not run until it is resumed. Its unfinished tasks are new ones, so their effects run again.";
  dialog({
    title: from ? `Fork from step ${from.step}${from.subgraph && ` of ${from.subgraph}`}` : "Fork this thread",
    body: field("New thread", id, note),
    action: "Fork",
    async submit() {
      const copy = await fork(thread, from?.checkpoint, id.value);
      go({ thread: copy.thread_id, graph: place().graph });
    },
  });
}
