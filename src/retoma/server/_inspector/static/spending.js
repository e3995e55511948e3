// Spending over time, and what resuming has spared. The server gives quarters of an hour, which are added up
// here to the hours or days of the person's own time zone.

import { read } from "./api.js";
import { count, dollars } from "./format.js";
import { Button, Problem } from "./parts.js";
import { adjust, usePlace } from "./place.js";
import { useLoaded } from "./poll.js";
import { html } from "./ui.js";

const hoursAgo = (n) => new Date().setMinutes(0, 0, 0) - n * 3600000;
const daysAgo = (n) => new Date().setHours(-24 * n, 0, 0, 0);
const [HOUR, DAY] = [{ hour: "2-digit", minute: "2-digit", hourCycle: "h23" }, { month: "short", day: "numeric" }];
const RANGES = [
  { name: "day", label: "24 hours", bars: 24, ago: hoursAgo, format: HOUR },
  { name: "week", label: "7 days", bars: 7, ago: daysAgo, format: DAY },
  { name: "month", label: "30 days", bars: 30, ago: daysAgo, format: DAY },
];
const MEASURES = { usd: dollars, tokens: (n) => count(n, "token"), model_calls: (n) => count(n, "model call") };

const sum = (slots, name) => slots.reduce((total, slot) => total + (slot[name] ?? 0), 0);

/** Reading goes on at once while some threads are unread. */
export const pause = (data) => (data?.unread ? 300 : 10000);
export const Unread = ({ n }) => n > 0 && html`<p class="note" role="status">Not complete yet: reading ${count(n, "more thread")}…</p>`;

export function Spending() {
  const here = usePlace();
  const range = RANGES.find(({ name }) => name === here.range) ?? RANGES[0];
  async function load() {
    const starts = Array.from({ length: range.bars }, (_, n) => range.ago(range.bars - 1 - n));
    return { ...(await read("spending", { since: starts[0] })), starts, format: range.format };
  }
  const { data, error } = useLoaded(load, [range], pause);
  const chip = (one) => html`<${Button} kind="chip" aria-pressed=${one === range} onClick=${() => adjust({ range: one.name })}>${one.label}<//>`;
  return html`<section aria-label="Spending">
    <header><h2>Spending</h2><div class="chips">${RANGES.map(chip)}</div></header>
    ${error && html`<${Problem} error=${error} />`}
    ${data && html`<${Totals} slots=${data.slots} /><${Chart} ...${data} /><${Unread} n=${data.unread} />`}
  </section>`;
}

function Totals({ slots }) {
  const of = (name) => sum(slots, name);
  return html`<div class="totals">
    <div class="card" role="group" aria-label="Spent">
      <small>Spent</small><b>${dollars(of("usd"))}</b>
      <p class="facts"><span>${count(of("tokens"), "token")}</span><span>${count(of("model_calls"), "model call")}</span></p>
    </div>
    <div class="card" role="group" aria-label="Spared" title="The finished work that starting over after a failure, a crash or a stop would have done again.">
      <small>Spared by ${count(of("resumes"), "resume")}</small><b>${dollars(of("spared_usd"))}</b>
      <p class="facts"><span>${count(of("spared_tokens"), "token")}</span><span>${count(of("spared_tasks"), "task")} not repeated</span></p>
    </div>
  </div>`;
}

/** In dollars if any cost is known, and otherwise in the first measure that has an amount. */
function Chart({ slots, starts, format }) {
  const measure = Object.keys(MEASURES).find((name) => sum(slots, name) > 0);
  if (!measure) return html`<p class="note">No model call was recorded in this time.</p>`;
  const bars = starts.map((start, n) => ({
    name: new Date(start).toLocaleString([], format),
    within: slots.filter(({ time }) => time >= start && time < (starts[n + 1] ?? Infinity)),
  }));
  const highest = Math.max(...bars.map(({ within }) => sum(within, measure)));
  function bar({ name, within }) {
    const text = `${name}: ${Object.entries(MEASURES).map(([one, word]) => word(sum(within, one))).join(", ")}`;
    return html`<div role="img" title=${text} aria-label=${text}><i style=${{ height: `${(100 * sum(within, measure)) / highest}%` }} /></div>`;
  }
  return html`<figure class="chart">
    <small>${MEASURES[measure](highest)}</small>
    <div class="bars">${bars.map(bar)}</div>
    <figcaption>${[bars[0], bars[bars.length >> 1], bars.at(-1)].map(({ name }) => html`<small>${name}</small>`)}</figcaption>
  </figure>`;
}
