// All threads at a glance: why they fail, what they spend, what resuming has spared, and the crons.

import { Failures } from "./failures.js";
import { count, moment } from "./format.js";
import { Problem } from "./parts.js";
import { beside, link } from "./place.js";
import { useRead } from "./poll.js";
import { Spending } from "./spending.js";
import { html } from "./ui.js";

export const Overview = ({ server }) =>
  html`<div class="overview">
    <h1>Overview</h1>
    <${Spending} />
    <${Failures} server=${server} />
    <${Crons} />
  </div>`;

function Crons() {
  const { data, error } = useRead("crons", {}, { every: 10000 });
  return html`<section aria-label="Crons">
    <header><h2>Crons</h2></header>
    ${error && html`<${Problem} error=${error} />`}
    ${data?.total === 0 && html`<p class="note">None is set up.</p>`}
    <div class="cards">${data?.crons.map((cron) => html`<${Cron} key=${cron.cron_id} ...${cron} />`)}</div>
    ${data?.total > data?.crons.length && html`<p class="note">And ${count(data.total - data.crons.length, "older cron")}.</p>`}
  </section>`;
}

function Cron({ schedule, timezone, graph, thread_id: thread, enabled, next_run_date: next, last_run: last, skipped, last_skip: skip }) {
  const to = (id, text) => html`<a href=${link(beside({ thread: id }))}>${text}</a>`;
  return html`<article class="card">
    <header><code>${schedule}</code><span class="tag">${timezone ?? "UTC"}</span><span class="tag">${graph}</span></header>
    <p class="facts">
      <span>${!enabled ? "Switched off" : next ? `Next at ${moment(next)}` : "It has ended"}</span>
      <span>${last ? to(last.thread_id, `Last run at ${moment(last.time)}`) : "It has not run yet"}</span>
      ${thread && html`<span>On thread ${to(thread, thread)}</span>`}
    </p>
    ${skipped > 0 && html`<p class="note text">${count(skipped, "firing")} made no run. ${skip?.reason}</p>`}
  </article>`;
}
