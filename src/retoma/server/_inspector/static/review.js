// Reviewing tool calls, as LangChain's HumanInTheLoopMiddleware asks for it: a card and a decision for each.
//
// It asks about all of a turn's calls at once, with `review_configs` to limit the decisions, or about one
// call, with a schema. Only a call whose arguments were changed is sent back. The others run as they were made.

import { Editor, Field, useDraft, useSubmit } from "./dialog.js";
import { count } from "./format.js";
import { isRecord, parseTyped, pretty } from "./json.js";
import { Button, Problem } from "./parts.js";
import { Tree } from "./tree.js";
import { html } from "./ui.js";

const LABELS = { approve: "Approve", edit: "Edit", reject: "Reject", respond: "Respond" };
const LOOKS = { approve: "done", edit: "next", reject: "failed", respond: "next" };
const USUAL = ["approve", "edit", "reject"];
const known = (types) => Object.keys(LABELS).filter((type) => types.includes(type));

/** A question as {calls, pack}, where `pack` makes the answer of their decisions. Null if it is no review. */
export function reviewOf({ value, response_schema: schema }) {
  if (value?.type === "tool_approval" && schema) {
    const types = [schema, ...Object.values(schema.$defs ?? {})].map((part) => part?.properties?.type?.const);
    return { calls: [{ ...value, allowed: known(types) }], pack: ([decision]) => decision };
  }
  const { action_requests: calls, review_configs: configs } = value ?? {};
  if (!Array.isArray(calls) || !calls.length || !calls.every(isRecord)) return null;
  function allowed({ name }, position) {
    const config = [configs?.[position], ...[configs].flat()].find((one) => one?.action_name === name);
    return Array.isArray(config?.allowed_decisions) ? known(config.allowed_decisions) : USUAL;
  }
  return { calls: calls.map((call, n) => ({ ...call, allowed: allowed(call, n) })), pack: (decisions) => ({ decisions }) };
}

function decisionOn({ name, args = {}, allowed }, type, text) {
  if (type === "approve") return { type };
  if (type === "reject") return text.trim() ? { type, message: text } : { type };
  if (type === "respond" && !text.trim()) throw new Error(`Write what ${name} should return.`);
  if (type === "respond") return { type, message: text };
  const edited = parseTyped(text, `The text of the arguments of ${name}`);
  if (!isRecord(edited)) throw new Error(`The arguments of ${name} are an object, such as {"name": "value"}.`);
  const isUnchanged = pretty(edited) === pretty(args) && allowed.includes("approve");
  return isUnchanged ? { type: "approve" } : { type, edited_action: { name, args: edited } };
}

/** Without `send`, the calls are only shown. */
export function Review({ id, review: { calls, pack }, send }) {
  // By a call's position: its decision, and what was typed for each kind of decision.
  const texts = calls.flatMap(({ args = {} }, n) => [[`${n} edit`, pretty(args)], [`${n} reject`, ""], [`${n} respond`, ""]]);
  const draft = useDraft(`review ${id}`, Object.fromEntries(texts));
  const chosen = calls.map((_, n) => draft.values[n]);
  const left = chosen.filter((type) => !type).length;
  const { onSubmit, isBusy, error } = useSubmit((types = chosen) => {
    if (!types.every(Boolean)) throw new Error("Decide on each call first.");
    return send(pack(calls.map((call, n) => decisionOn(call, types[n], draft.values[`${n} ${types[n]}`]))));
  });
  const approveAll = (event) => onSubmit(event, calls.map(() => "approve"));
  const isAlone = calls.length === 1;
  const choose = (n) => (event, type) => (isAlone && type === "approve" ? approveAll(event) : draft.set({ [n]: type }));
  const canApproveAll = !isAlone && left === calls.length && calls.every(({ allowed }) => allowed.includes("approve"));
  const onKeyDown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && onSubmit(event);
  return html`<form class="review" onSubmit=${onSubmit} onKeyDown=${onKeyDown}>
    ${calls.map((call, n) => html`<${Call} call=${call} type=${send && chosen[n]} choose=${send && choose(n)} text=${draft.bind(`${n} ${chosen[n]}`)} />`)}
    ${error && html`<${Problem} error=${error} />`}
    ${send && !(isAlone && left) &&
    html`<div class="actions arming">
      <button class="button primary" disabled=${left > 0} aria-busy=${isBusy}>${isAlone ? "Send decision" : "Send decisions"}</button>
      ${canApproveAll && html`<${Button} onClick=${approveAll}>Approve all<//>`}
      ${left > 0 && html`<small>${count(left, "call")} left to decide.</small>`}
    </div>`}
  </form>`;
}

function Call({ call: { name, args = {}, description, allowed }, type, choose, text }) {
  // The middleware's own description ends by repeating the name and the arguments.
  const why = typeof description === "string" && description.split(`\n\nTool: ${name}\nArgs: `)[0];
  const button = (one) => html`<${Button} data-look=${LOOKS[one]} aria-pressed=${one === type} onClick=${(event) => choose(event, one)}>${LABELS[one]}<//>`;
  return html`<section class="reviewed" role="group" aria-label=${`Review of ${name}`}>
    <header><code>${name}</code>${choose && html`<div class="actions arming">${allowed.map(button)}</div>`}</header>
    ${why && html`<p class="note text">${why}</p>`}
    ${type === "edit" ? html`<${Editor} label="Arguments" ...${text} />` : html`<${Tree} value=${args} depth=${4} />`}
    ${type === "reject" && html`<${Field} label="Reason" hint="Optional. The model is told."><input ...${text} /><//>`}
    ${type === "respond" && html`<${Editor} label="Result" hint="The model gets this, and the tool is not called." ...${text} />`}
  </section>`;
}
