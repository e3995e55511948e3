// Tasks, attempts and effects, newest first, a page at a time.

import { clock, duration, moment, number } from "../format.js";
import { Button, Empty, Pager, Problem } from "../parts.js";
import { adjust, usePlace } from "../place.js";
import { useRead } from "../poll.js";
import { html, useEffect, useRef } from "../ui.js";
import { waiting } from "./alerts.js";
import { useAge } from "./clock.js";
import { keyed, Row } from "./row.js";

const COLUMNS = ["Time", "Task", "Outcome", "Waterfall", "Took", "Tokens", "Cost"];
const STARTS = ["started", "resumed"];

export function Timeline({ thread }) {
  const { node, errors, end } = usePlace();
  const { data: page, error } = useRead("timeline", { thread: thread.thread, node, errors, end }, { version: thread.version });
  const pane = useRef();
  useEffect(() => void (pane.current.scrollTop = 0), [node, errors, end]);
  const filter = (changes) => () => adjust({ ...changes, end: null });
  return html`<div class="timeline">
    <div class="toolbar">
      <${Button} kind="chip" aria-pressed=${Boolean(errors)} onClick=${filter({ errors: errors ? null : true })}>Errors only<//>
      ${node && html`<${Button} kind="chip" aria-pressed="true" onClick=${filter({ node: null })}>${node} ✕<//>`}
      ${page?.errors > 0 && html`<small class="errors">${number(page.errors)} so far</small>`}
      ${page && html`<${Pager} page=${page} turn=${(to) => adjust({ end: to })} />`}
    </div>
    <div class="scroll" ref=${pane} tabindex="0" role="region" aria-label="Timeline">
      ${error && html`<${Problem} error=${error} />`}
      ${page?.rows.length === 0 && html`<${Empty} title=${errors ? "No errors" : "Nothing has run here yet"} />`}
      ${page?.rows.length > 0 && html`<${Rows} thread=${thread} rows=${page.rows} />`}
    </div>
  </div>`;
}

function Rows({ thread, rows }) {
  const now = thread.now + useAge(thread, rows.some((row) => row.outcome === "running"));
  // A run through the server is queued first, which is worth a row only while it still is.
  const isStale = (row, index) => row.status === "queued" && STARTS.includes(rows[index - 1]?.status);
  const shown = underTheirTasks(rows.filter((row, index) => !isStale(row, index)).map((row) => asOf(now, row)));
  const { bars, longest } = waterfall(shown);
  const heading = (name) => html`<span class=${name.toLowerCase()}>${name === "Waterfall" ? `0 to ${duration(longest)}` : name}</span>`;
  return html`<div class="rows">
    <div class="columns" aria-hidden="true">${COLUMNS.map(heading)}</div>
    ${keyed(shown).map(([key, row]) =>
      row.outcome ? html`<${Row} key=${key} thread=${thread} row=${row} bar=${bars.get(row)} />` : html`<${Remark} key=${key} row=${row} />`,
    )}
  </div>`;
}

/** An attempt that is under way has taken until now, unless it is still backing off. */
function asOf(now, row) {
  if (row.outcome !== "running") return row;
  return row.began > now ? { ...row, outcome: "retrying", began: null } : { ...row, seconds: now - row.began };
}

/** Tasks that run side by side have their effects mixed up. Each goes under the attempt that called it. */
function underTheirTasks(rows) {
  const [groups, byTask] = [[], new Map()];
  for (const row of rows) {
    if (row.effect && byTask.has(row.task)) {
      byTask.get(row.task).push({ ...row, isNested: true });
    } else {
      groups.push([row]);
      if (row.type === "run") byTask.clear();
      else if (row.outcome && !row.effect) byTask.set(row.task, groups.at(-1));
    }
  }
  return groups.flat();
}

/** By row, where its bar starts and how wide it is. Days may lie between runs, so each starts at the left, on one scale. */
function waterfall(rows) {
  const runs = [[]];
  for (const row of rows) {
    if (row.type === "run") runs.push([]);
    else if (row.began) runs.at(-1).push(row);
  }
  const start = (run) => Math.min(...run.map((row) => row.began));
  const end = (run) => Math.max(...run.map((row) => row.began + (row.seconds ?? 0)));
  const longest = Math.max(0.001, ...runs.map((run) => end(run) - start(run)));
  const bars = new Map();
  for (const run of runs) {
    const origin = start(run);
    for (const row of run) bars.set(row, { from: (row.began - origin) / longest, share: (row.seconds ?? 0) / longest });
  }
  return { bars, longest };
}

function answered({ value, withdrawn, event, timed_out: timedOut }) {
  if (timedOut) return timedOut === "default" ? `The deadline passed, and the default was taken: ${value}` : "The deadline passed";
  if (withdrawn) return "The answer was taken back";
  return event ? `Took the event ${event}: ${value}` : `Answered: ${value}`;
}

const REMARKS = {
  run: (row) => `Run ${row.status}`,
  edit: (row) => `State edited: ${row.keys.join(", ") || "no key changed"}`,
  travel: () => "Went back to an earlier checkpoint",
  question: (row) => `${row.node} asked: ${row.value}`,
  answer: answered,
  wait: (row) => `${row.node} ${waiting(row.wait, row.event, row.until)}`,
  warning: (row) => `Warning: ${row.text}`,
};

const Remark = ({ row }) =>
  html`<div class="remark of-${row.type}">
    <span class="time" title=${moment(row.time)}>${clock(row.time)}</span><span>${REMARKS[row.type](row)}</span>
  </div>`;
