// The buttons at the top of a thread.

import { Action, cancel, resume } from "./actions.js";
import { editForm } from "./edit.js";
import { isActive } from "./format.js";
import { budgetForm, forkForm, inputForm, reopenForm, usedUp } from "./forms.js";
import { Button } from "./parts.js";
import { adjust } from "./place.js";
import { html } from "./ui.js";

/** A fork waits for no time or event until it has been resumed once. */
export const needsWaking = ({ waits }) => waits.some((wait) => wait.needs_resume);

export function Controls({ thread, server }) {
  const Buttons = !thread.served ? Unserved : isActive(thread.status) ? Going : AtRest;
  return html`<div class="actions"><${Buttons} thread=${thread} server=${server} /></div>`;
}

function Unserved({ thread: { fitting }, server }) {
  if (!fitting.length) return server.graphs.length > 0 && html`<span class="tag">Its graph is not served here</span>`;
  const pick = (graph) => html`<${Button} title="It has every node that ran here." onClick=${() => adjust({ graph })}>Use graph ${graph}<//>`;
  return html`<small>This thread names no served graph.</small>${fitting.map(pick)}`;
}

const Going = ({ thread }) => html`<span class="arming"><${Action} act=${() => cancel(thread)} done="Cancelled. Finished work is kept.">Cancel run<//></span>`;

function AtRest({ thread, server }) {
  const { status, needs_answer, failure, failed_answers, budget } = thread;
  const canResume = status !== "done" && (!needs_answer || needsWaking(thread));
  const hasLimits = Object.values(budget ?? {}).some((limit) => limit != null);
  const isOverBudget = hasLimits && usedUp(failure?.class, failure?.message);
  return html`
    <${Button} onClick=${() => editForm(thread)}>Edit state…<//>
    <${Button} onClick=${() => forkForm(thread)}>Fork…<//>
    <${Button} onClick=${() => inputForm(server, thread)}>New input…<//>
    ${failed_answers.length > 0 && html`<${Button} onClick=${() => reopenForm(thread)}>Answer again…<//>`}
    ${canResume && hasLimits && html`<${Button} kind=${isOverBudget ? "primary" : "plain"} onClick=${() => budgetForm(thread)}>Raise budget…<//>`}
    ${canResume && html`<${Resume} thread=${thread} kind=${isOverBudget ? "plain" : "primary"} />`}
  `;
}

/** Each pause gets a button of its own, which takes no click that was meant for the last. */
export const Resume = ({ thread, kind }) =>
  html`<span class="arming" key=${thread.revision}><${Action} kind=${kind} act=${() => resume(thread)} done="Resumed.">Resume<//></span>`;
