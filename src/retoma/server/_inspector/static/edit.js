// The form that edits a thread's state, or that of a subgraph under way.

import { edit } from "./actions.js";
import { read } from "./api.js";
import { Check, Choice, Editor, Form, open, useDraft } from "./dialog.js";
import { checkKeys, parseExact, parseTyped, pretty } from "./json.js";
import { notify, notifyFailure } from "./notices.js";
import { Button, Problem } from "./parts.js";
import { adjust } from "./place.js";
import { html, useState } from "./ui.js";

export const editForm = (thread) =>
  read("editable", { thread: thread.thread, graph: thread.graph }, parseExact).then((own) => open(EditForm, { thread, own }), notifyFailure);

/** A state's `keys` have a draft for each. One that has no keys is edited `whole`. */
function EditForm({ thread, own, close }) {
  const [checkpoint, setCheckpoint] = useState("");
  const [mayForce, setMayForce] = useState(false);
  const { keys, whole, nodes, subgraph = "" } = own.subgraphs.find((one) => one.checkpoint === checkpoint) ?? own;
  const draft = useDraft(`edit ${thread.thread} ${subgraph}`, { text: pretty(keys ? {} : whole), node: "", force: false });

  async function submit() {
    const { text, node, force } = draft.values;
    const values = parseTyped(text, "The update");
    checkKeys(values, keys && Object.keys(keys), "The state");
    try {
      await edit(thread, { values, as_node: node || null, checkpoint_id: checkpoint || null, force: force && mayForce });
    } catch (error) {
      setMayForce(error.message.includes("`force`"));
      // The server names the subgraph's checkpoint, which here is a choice in the form.
      throw new Error(own.subgraphs.length ? error.message.replace(/, at its checkpoint .*\.state\./, ": choose it under State.") : error.message);
    }
    notify(thread.asked ? "The state was edited. A question that is still open keeps its old wording." : "The state was edited.");
    adjust({ tab: "state", checkpoint: null });
  }

  const states = [["", "The thread's own"], ...own.subgraphs.map((one, n) => [one.checkpoint, `Subgraph ${n + 1}: ${one.subgraph}`])];
  const hint = keys ? "Only the keys to write. One with a reducer is merged, not replaced." : "It is written as a node's result is.";
  return html`<${Form} title="Edit the state" action="Save" draft=${draft} submit=${submit} close=${close}>
    ${states.length > 1 && html`<${Choice} label="State" options=${states} value=${checkpoint} onInput=${(event) => setCheckpoint(event.target.value)} />`}
    <${Editor} label="Update" hint=${`${hint} Values are converted to the state's types.`} autofocus ...${draft.bind("text")} />
    ${keys && html`<${Keys} keys=${keys} draft=${draft} />`}
    <${Choice} label="As node" hint="Its edges decide what runs next." options=${[["", "None: keep the pending work"], ...nodes]} ...${draft.bind("node")} />
    ${mayForce && html`<${Check} label="Force it: the pending work does not depend on this edit" ...${draft.bind("force")} />`}
  <//>`;
}

function Keys({ keys, draft }) {
  const [error, setError] = useState();
  function add(key) {
    try {
      draft.set({ text: pretty({ [key]: keys[key], ...parseTyped(draft.values.text, "The update") }) });
      setError(null);
    } catch (error) {
      setError(error);
    }
  }
  return html`
    <div class="chips"><small>Add a key:</small>${Object.keys(keys).map((key) => html`<${Button} kind="chip" onClick=${() => add(key)}>${key}<//>`)}</div>
    ${error && html`<${Problem} error=${error} />`}
  `;
}
