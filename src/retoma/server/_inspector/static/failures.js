// The threads that stand failed, by cause, and resuming all those of one cause.

import { createRun } from "./actions.js";
import { read } from "./api.js";
import { Check, Choice, Form, open, useDraft } from "./dialog.js";
import { className, count, number } from "./format.js";
import { Limit, usedUp } from "./forms.js";
import { notify } from "./notices.js";
import { Button, Fold, Problem, Since } from "./parts.js";
import { beside, link } from "./place.js";
import { hurry, useLoaded } from "./poll.js";
import { isComplete, lastSettings } from "./settings.js";
import { pause, Unread } from "./spending.js";
import { html, useState } from "./ui.js";

const AT_ONCE = 4;

const ThreadLink = ({ id }) => html`<a href=${link(beside({ thread: id }))}>${id}</a>`;

export function Failures({ server }) {
  const { data, error } = useLoaded(() => read("failures"), [], (last) => Math.min(pause(last), 3000));
  const one = (cause) => html`<${Cause} key=${JSON.stringify([cause.error, cause.node, cause.pattern, cause.status])} cause=${cause} server=${server} />`;
  return html`<section aria-label="Failures">
    <header><h2>Failures</h2>${data?.failed > 0 && html`<small>${count(data.failed, "thread")}, by cause</small>`}</header>
    ${error && html`<${Problem} error=${error} />`}
    ${data && !data.failed && !data.unread && html`<p class="note">No thread has failed or crashed.</p>`}
    <div class="cards">${data?.causes.map(one)}</div>
    ${data?.other_causes > 0 && html`<p class="note">And ${count(data.other_causes, "rarer cause")}.</p>`}
    <${Unread} n=${data?.unread} />
  </section>`;
}

function Cause({ cause, server }) {
  const { error, node, message, threads, latest } = cause;
  const graphs = [...new Set(threads.map(({ graph }) => graph).filter(Boolean))];
  const canResume = server.graphs.length > 0 && error !== "Damaged";
  return html`<article class="card cause">
    <header>
      <strong title=${error}>${className(error)}</strong>
      ${node && html`<span class="dim">in <code>${node}</code></span>`}
      ${graphs.slice(0, 3).map((graph) => html`<span class="tag">${graph}</span>`)}
      <${Since} time=${latest} />
    </header>
    <p class="text">${message}</p>
    <footer>
      <${Fold} summary=${count(cause.count, "thread")}><ul>${threads.map(({ thread }) => html`<li><${ThreadLink} id=${thread} /></li>`)}</ul><//>
      ${canResume && html`<${Button} onClick=${() => open(ResumeForm, { cause, server })}>${usedUp(error, message) ? "Raise budgets…" : "Resume all…"}<//>`}
    </footer>
  </article>`;
}

/** It resumes the threads that were listed when it opened, each only if it is still as it was then. */
function ResumeForm({ cause, server, close }) {
  const limit = usedUp(cause.error, cause.message);
  const draft = useDraft(`resume ${cause.error} ${cause.pattern}`, { amount: String(2 * (limit?.allowed || 1)), graph: "", anyway: false });
  const [left, setLeft] = useState(cause.threads);
  const [tried, setTried] = useState(null);
  const { amount, graph, anyway } = draft.values;

  async function resumeOne(listed) {
    const thread = listed.served ? listed : { ...listed, graph };
    if (!thread.graph) throw new Error("It names no served graph.");
    const last = await lastSettings(thread);
    if (!isComplete(last) && !anyway) throw Object.assign(new Error("Not all of its config and context was stored."), { lacksSettings: true });
    await createRun(thread, { ...last.settings, budget: limit && { [limit.name]: Number(amount) } });
  }

  async function submit() {
    if (limit && Number(amount) <= limit.allowed) throw new Error("Give more than is allowed now.");
    const [queue, refused] = [[...left], []];
    async function work() {
      for (let thread; (thread = queue.shift()); ) {
        await resumeOne(thread).catch((error) => refused.push({ ...thread, error }));
        setTried(left.length - queue.length);
      }
    }
    await Promise.all(Array.from({ length: AT_ONCE }, work));
    hurry();
    setTried(null);
    setLeft(refused);
    const done = `Resumed ${count(left.length - refused.length, "thread")}.`;
    if (refused.length) throw new Error(`${done} ${number(refused.length)} could not be.`);
    notify(done);
  }

  const graphs = [["", "Leave them"], ...server.graphs.map(({ name }) => name)];
  const action = tried === null ? `Resume ${count(left.length, "thread")}` : `${number(tried)} of ${number(left.length)}…`;
  return html`<${Form} title=${`Resume after ${className(cause.error)}`} action=${action} draft=${draft} submit=${submit} close=${close}>
    <p class="text">${cause.message}</p>
    <p class="note">Each thread keeps its finished work, and tries its failed tasks again. Keep this tab open until all are sent.</p>
    ${cause.count > cause.threads.length && html`<p class="note">These are the newest of ${number(cause.count)}. The rest are listed next.</p>`}
    ${limit && html`<${Limit} name=${limit.name} hint="The new limit of each thread." ...${draft.bind("amount")} />`}
    ${left.some(({ served }) => !served) && html`<${Choice} label="Graph for those that name no served one" options=${graphs} ...${draft.bind("graph")} />`}
    <ul class="refused">${left.map(({ thread, error }) => error && html`<li><b>${thread}</b> ${error.message}</li>`)}</ul>
    ${left.some(({ error }) => error?.lacksSettings) && html`<${Check} label="Resume with the settings that were stored" ...${draft.bind("anyway")} />`}
  <//>`;
}
