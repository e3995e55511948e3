// What needs attention on a thread: its failure, questions, waits, untaken events and warnings.

import { className, count, duration, moment, nodes, total } from "../format.js";
import { pausedBefore, Questions } from "../questions.js";
import { html } from "../ui.js";
import { useAge } from "./clock.js";

const CRASHED = { class: "Crashed", message: "Its process ended in the middle of the run. A resume reuses all the work that had finished." };
const OVER_BUDGET = "A resume keeps the same budget, so raise it first.";
const WAITING = { sleep: "sleeps", backoff: "backs off", question: "waits for an answer", event: "waits for the event " };

const Callout = ({ look, label, children }) => html`<section class="callout" data-look=${look} aria-label=${label}>${children}</section>`;

export function Alerts({ thread }) {
  const { status, failure, asked, waits, events, warnings } = thread;
  const isAtBreakpoint = status === "paused" && !asked && !waits.length;
  return html`<div class="alerts">
    ${failure && !thread.misfit && html`<${Failure} error=${failure} />`}
    ${status === "crashed" && html`<${Failure} error=${CRASHED} />`}
    ${asked > 0 && html`<${Callout} look="waiting" label="Questions"><${Questions} thread=${thread} /><//>`}
    ${waits.length > 0 && html`<${Callout} look="waiting" label="Waits"><${Waits} thread=${thread} /><//>`}
    ${isAtBreakpoint && html`<${Callout} look="waiting" label="Pause">${pausedBefore(thread.next)}<//>`}
    ${total(events) > 0 && html`<${Events} counts=${events} oldest=${thread.oldest_events} />`}
    ${warnings.length > 0 && html`<${Warnings} warnings=${warnings} />`}
  </div>`;
}

function Failure({ error }) {
  const advice = error.class === "retoma.errors.BudgetExceededError" ? OVER_BUDGET : error.advice;
  return html`<${Callout} look="failed" label="Error">
    <p><strong title=${error.class}>${className(error.class)}</strong> ${error.kind && html`<span class="tag">${error.kind.replace("_", " ")}</span>`}</p>
    <p class="text">${error.message}</p>
    ${advice && html`<p class="note">${advice}</p>`}
    <${Traceback} text=${error.traceback} />
  <//>`;
}

export const Traceback = ({ text }) => text && html`<details class="traceback"><summary>Traceback</summary><pre>${text}</pre></details>`;

/** "waits for the event paid until …" */
export const waiting = (kind, event, until) => `${WAITING[kind]}${event ?? ""}${until ? ` until ${moment(until)}` : ""}`;

/** The times and events that a thread waits for. */
export function Waits({ thread }) {
  const now = (thread.now ?? Date.now() / 1000) + useAge(thread, true);
  return thread.waits.map(({ node, kind, event, until, needs_resume }) => {
    const left = until && Date.parse(until) / 1000 - now;
    const when = left >= 1 ? `That is in ${duration(left)}.` : "That time has come.";
    const soon = (until || needs_resume || null) && html`<span class="dim"> ${needs_resume ? "As a fork, it needs a resume first." : when}</span>`;
    return html`<p class="wait"><code>${node}</code> ${waiting(kind, event, until)}.${soon}</p>`;
  });
}

const Dated = ({ time, children }) => html`<li><time datetime=${time}>${moment(time)}</time> <span class="text">${children}</span></li>`;

function Events({ counts, oldest }) {
  const left = total(counts) - oldest.length;
  return html`<${Callout} look="next" label="Events">
    <details>
      <summary>Events that nobody has taken: ${nodes(counts)}.</summary>
      <ul>${oldest.map(({ name, payload, sent }) => html`<${Dated} time=${sent}><b>${name}</b> <code>${payload}</code><//>`)}</ul>
      ${left > 0 && html`<p class="note">And ${count(left, "later one")}.</p>`}
    </details>
  <//>`;
}

const Warnings = ({ warnings }) =>
  html`<${Callout} look="retrying" label="Warnings">
    <details>
      <summary><strong>${count(warnings.length, "warning")}</strong> <span class="gist">${warnings.at(-1).message}</span></summary>
      <ul>${warnings.toReversed().map(({ time, message }) => html`<${Dated} time=${time}>${message}<//>`)}</ul>
    </details>
  <//>`;
