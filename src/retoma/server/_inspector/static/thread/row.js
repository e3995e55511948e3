// One attempt of a task or an effect. It opens to show what that was given and what it gave back.

import { read } from "../api.js";
import { className, clock, count, dollars, duration, moment, number } from "../format.js";
import { Badge, Fold, look, Problem } from "../parts.js";
import { link, usePlace } from "../place.js";
import { useLoaded, useRead } from "../poll.js";
import { Tree } from "../tree.js";
import { html } from "../ui.js";
import { Traceback } from "./alerts.js";
import { Message } from "./message.js";

/** Pairs of a key and a row. An attempt keeps its key when it ends, and so stays open. */
export function keyed(rows) {
  const seen = new Map();
  function key(row) {
    const name = row.outcome && !row.effect ? row.task : `${row.seq} ${row.type === "attempt" ? "effect" : row.type}`;
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return `${name} ${seen.get(name)}`;
  }
  return rows.toReversed().map((row) => [key(row), row]).toReversed();
}

export function Row({ thread, row, bar }) {
  const tokens = row.input_tokens + row.output_tokens;
  const time = row.began ? row.began * 1000 : row.time;
  const summary = html`
    <span class="time" title=${time && `${moment(time)}, step ${row.step}`}>${time && clock(time)}</span>
    <span class="task"><${Name} row=${row} /></span>
    <span class="outcome"><${Badge} status=${row.outcome} /></span>
    <span class="waterfall">${bar && html`<i style=${{ "--from": bar.from, "--share": bar.share }} />`}</span>
    <span class="took">${row.seconds != null && duration(row.seconds)}</span>
    <span class="tokens" title=${tokens > 0 && `${number(row.input_tokens)} in, ${number(row.output_tokens)} out`}>${tokens > 0 && number(tokens)}</span>
    <span class="cost">${row.usd > 0 && dollars(row.usd)}</span>
    ${row.class && html`<${Reason} row=${row} />`}
  `;
  return html`<${Fold} class="row" data-look=${look(row.outcome)} summary=${summary}><${Details} thread=${thread} row=${row} /><//>`;
}

/** A Send's input is what tells the tasks of a fan-out apart. */
const Name = ({ row }) => html`
  ${row.effect ? html`<span class="effect"><span class="dim">${row.isNested ? "↳" : `${row.node} ›`} </span>${row.effect}</span>` : html`<b>${row.node}</b>`}
  ${row.by_handler && html`<span class="tag">error handler</span>`}
  ${row.attempt > 1 && html`<span class="tag">attempt ${row.attempt}</span>`}
  ${"input" in row && !row.isNested && html`<code class="sent" title=${row.input}>${row.input}</code>`}
  ${"result" in row && !row.model_call && html`<code class="gave" title=${row.result}>→ ${row.result}</code>`}
`;

const Reason = ({ row }) =>
  html`<span class="reason">
    ${row.kind && html`<span class="tag">${row.kind.replace("_", " ")}</span>`} ${className(row.class)}: ${row.message}
    ${row.retry_at && html`<span class="dim"> Next attempt at ${clock(row.retry_at)}.</span>`}
  </span>`;

const Part = ({ title, children }) => html`<section aria-label=${title}><h4>${title}</h4><div>${children}</div></section>`;

function Details({ thread, row }) {
  const asked = { thread: thread.thread, task: row.task, seq: row.seq, effect: row.effect };
  const { data: found, error } = useLoaded(() => read("details", asked), [row.ended]);
  if (!found) return html`<div class="inside">${error ? html`<${Problem} error=${error} />` : html`<p class="note">Reading…</p>`}</div>`;
  const isUnsure = ["running", "cut_off"].includes(row.outcome) && !row.effect && !row.started;
  return html`<div class="inside">
    ${isUnsure && html`<p class="note">Its start is not on record, so it may have waited for its turn. Its time counts from when it could first begin.</p>`}
    ${"input" in found && html`<${Part} title="Input"><${Input} found=${found} /><//>`}
    ${found.prompt && html`<${Part} title="Prompt"><${Prompt} prompt=${found.prompt} /><//>`}
    ${found.reply && row.model_call && html`<${Part} title="Reply"><${Message} message=${found.reply} /><//>`}
    ${"result" in found && html`<${Part} title="Result"><${Tree} value=${found.result} depth=${row.model_call ? 0 : 2} /><//>`}
    ${row.class && html`<${Part} title="Error"><${Cause} row=${row} traceback=${found.traceback} /><//>`}
    ${row.id && html`<${Part} title="Key"><code title="Its idempotency key">${row.id}</code><//>`}
    ${!row.effect && html`<${Effects} thread=${thread} task=${row.task} />`}
  </div>`;
}

function Input({ found }) {
  const state = link({ ...usePlace(), tab: "state", checkpoint: found.checkpoint, key: null, end: null });
  return html`
    ${!found.was_sent && html`<a class="link" href=${state}>The state before its step</a>`}
    <${Tree} value=${found.input} depth=${found.was_sent ? 2 : 0} />
  `;
}

const Cause = ({ row, traceback }) => html`
  <p class="text">${row.class}: ${row.message}</p>
  ${row.advice && html`<p class="note">${row.advice}</p>`}
  <${Traceback} text=${traceback} />
`;

const NEWEST_MESSAGES = 4;
const Messages = ({ messages }) => messages.map((message) => html`<${Message} message=${message} />`);

function Prompt({ prompt: { messages, ...rest } }) {
  const earlier = messages.slice(0, -NEWEST_MESSAGES);
  return html`
    <${Tree} value=${rest} depth=${0} />
    ${earlier.length > 0 && html`<${Fold} class="folded" summary=${count(earlier.length, "earlier message")}><${Messages} messages=${earlier} /><//>`}
    <${Messages} messages=${messages.slice(earlier.length)} />
  `;
}

function Effects({ thread, task }) {
  const { data: page } = useRead("timeline", { thread: thread.thread, task }, { version: thread.version });
  const effects = page?.rows.filter((row) => row.effect).map((row) => ({ ...row, isNested: true })) ?? [];
  return (
    effects.length > 0 &&
    html`<${Part} title="Effects">
      ${page.start > 0 && html`<p class="note">These are its latest. The timeline has them all.</p>`}
      <div class="rows brief">${keyed(effects).toReversed().map(([key, row]) => html`<${Row} key=${key} thread=${thread} row=${row} />`)}</div>
    <//>`
  );
}
