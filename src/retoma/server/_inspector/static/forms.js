// The forms that start a run, fork a thread, raise its budget and take back an answer.
// Each holds the thread as it was when the form opened, and so cannot act on what has happened since.

import { exists, fork, reopen, resume, start } from "./actions.js";
import { Choice, Editor, Field, Form, open, useDraft, Warning } from "./dialog.js";
import { count, nodes, number } from "./format.js";
import { blank, checkKeys, parseTyped, pretty } from "./json.js";
import { notify, notifyFailure } from "./notices.js";
import { beside, go, place } from "./place.js";
import { draftSettings, lastSettings, parseSettings, Settings } from "./settings.js";
import { Tree } from "./tree.js";
import { html, useMemo } from "./ui.js";

const useNewId = (prefix) => useMemo(() => `${prefix}-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`, []);
const Id = ({ label, hint, ...rest }) => html`<${Field} label=${label} hint=${hint}><input required spellcheck=${false} ...${rest} /><//>`;

/** The input and the settings of a run of this graph. */
function useRunFields(id, graph, { settings = {}, missing = [] } = {}) {
  const draft = useDraft(id, { input: pretty(blank(graph.input) ?? {}), settings: draftSettings(settings, graph.context) });
  function send(thread) {
    const input = parseTyped(draft.values.input, "The input");
    if (input === null) throw new Error("The input cannot be null.");
    checkKeys(input, graph.input_keys, "The graph's input");
    return start({ ...thread, graph: graph.name }, input, parseSettings(draft.values.settings));
  }
  const fields = html`
    <${Editor} label="Input" hint="As JSON." ...${draft.bind("input")} />
    <details class="folded" open=${Boolean(graph.context) || missing.length > 0}>
      <summary>Config and context</summary>
      <${Settings} missing=${missing} ...${draft.bind("settings")} />
    </details>
  `;
  return { draft, fields, send };
}

function StartForm({ server: { graphs }, close }) {
  const chosen = useDraft("start", { graph: graphs[0].name, thread: useNewId("run") });
  const { graph, thread } = chosen.values;
  const { draft, fields, send } = useRunFields(`start ${graph}`, graphs.find(({ name }) => name === graph));
  async function submit() {
    if (await exists(thread)) throw new Error("There is a thread with this id. Choose another, or open it and use New input.");
    await send({ thread, revision: "none" });
    chosen.forget();
    go(beside({ thread }));
  }
  return html`<${Form} title="New run" action="Start" draft=${draft} submit=${submit} close=${close}>
    <${Choice} label="Graph" options=${graphs.map(({ name }) => name)} ...${chosen.bind("graph")} />
    <${Id} label="Thread" ...${chosen.bind("thread")} />
    ${fields}
  <//>`;
}

function InputForm({ server, thread, last, close }) {
  const { draft, fields, send } = useRunFields(`input ${thread.thread}`, server.graphs.find(({ name }) => name === thread.graph), last);
  const pending = nodes({ ...thread.cut.run, ...thread.cut.route, ...thread.cut.waiting });
  return html`<${Form} title="New input" action="Start" draft=${draft} submit=${() => send(thread)} close=${close}>
    ${pending && html`<${Warning}>This drops the work that is pending: ${pending}.<//>`}
    ${fields}
  <//>`;
}

function ForkForm({ thread, from, close }) {
  const draft = useDraft(`fork ${thread.thread}`, { id: useNewId(`${thread.thread}-fork`) });
  const title = from ? `Fork from step ${from.step}${from.subgraph && ` of ${from.subgraph}`}` : "Fork this thread";
  const hint = "The copy does not run until it is resumed. Its unfinished tasks are new ones, so their effects run again.";
  async function submit() {
    const copy = await fork(thread, (from ?? thread).checkpoint, draft.values.id);
    go(beside({ thread: copy.thread_id, graph: place().graph }));
  }
  return html`<${Form} title=${title} action="Fork" draft=${draft} submit=${submit} close=${close}>
    <${Id} label="New thread" hint=${hint} ...${draft.bind("id")} />
  <//>`;
}

const LIMITS = { usd: "Dollars", tokens: "Tokens", model_calls: "Model calls", steps: "Steps", seconds: "Seconds" };

/** The limit that an error says is used up, as {name, allowed}. Null for any other error. */
export function usedUp(errorClass, message) {
  const found = errorClass === "retoma.errors.BudgetExceededError" && /budget of (\w+)=(\S+)/.exec(message);
  return found ? { name: found[1], allowed: Number(found[2]) } : null;
}

export const Limit = ({ name, hint, ...rest }) =>
  html`<${Field} label=${LIMITS[name]} hint=${hint}>
    <input type="number" required min="0" step=${name === "usd" || name === "seconds" ? "any" : 1} ...${rest} />
  <//>`;

function BudgetForm({ thread, close }) {
  const { budget, spent, failure } = thread;
  const names = Object.keys(LIMITS).filter((name) => budget[name] != null);
  const reached = usedUp(failure?.class, failure?.message)?.name;
  const first = (name) => String(name === reached ? 2 * (budget[name] || spent[name] || 1) : budget[name]);
  const draft = useDraft(`budget ${thread.thread}`, Object.fromEntries(names.map((name) => [name, first(name)])));
  function submit() {
    const limits = Object.fromEntries(names.map((name) => [name, Number(draft.values[name])]));
    if (limits[reached] <= Math.max(budget[reached], spent[reached])) throw new Error(`${LIMITS[reached]}: give more than is allowed and spent now.`);
    return resume(thread, limits);
  }
  const hint = (name) => `${Number(spent[name].toPrecision(6))} spent of ${budget[name]}.`;
  return html`<${Form} title="Raise the budget" action="Raise and resume" draft=${draft} submit=${submit} close=${close}>
    <p class="note">The limits count all that the latest input has spent. Finished work is kept.</p>
    ${names.map((name) => html`<${Limit} name=${name} hint=${hint(name)} ...${draft.bind(name)} />`)}
  <//>`;
}

function ReopenForm({ thread, close }) {
  const kept = thread.cut.reuse_effects.map(({ name, calls }) => (calls > 1 ? `${name} ×${number(calls)}` : name)).join(", ");
  const submit = () => reopen(thread).then(() => notify("The question is open again."));
  return html`<${Form} title="Answer again" action=${`Take back ${count(thread.failed_answers.length, "answer")}`} submit=${submit} close=${close}>
    <p>A node failed after it was answered, and a resume would give it the same answer. Take that back, and it asks again.</p>
    ${thread.failed_answers.map((one) => html`<${Tree} value=${one} depth=${4} />`)}
    ${kept && html`<${Warning}>These effects have finished, and are not undone: ${kept}.<//>`}
  <//>`;
}

export const startForm = (server) => open(StartForm, { server });
export const inputForm = (server, thread) => lastSettings(thread).then((last) => open(InputForm, { server, thread, last }), notifyFailure);
export const forkForm = (thread, from) => open(ForkForm, { thread, from });
export const budgetForm = (thread) => open(BudgetForm, { thread });
export const reopenForm = (thread) => open(ReopenForm, { thread });
