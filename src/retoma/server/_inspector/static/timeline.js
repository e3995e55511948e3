// Tasks, attempts and effects, newest first, a page at a time.

import { read } from "./api.js";
import { h, region, show } from "./dom.js";
import { className, clock, dollars, duration, moment, number } from "./format.js";
import { adjust, place } from "./place.js";
import { latest } from "./poll.js";
import { badge, button, empty, look, pager, problem } from "./widgets.js";

const COLUMNS = ["Time", "Step", "Task", "Outcome", "Took", "Tokens", "Cost"];
const INPUT_WIDTH = 40;

export function timelinePanel(thread) {
  const [toolbar, rows] = [h("div.toolbar"), h("div.scroll", { tabindex: 0, role: "region", "aria-label": "Timeline" })];
  let end = null, errors = false, node;

  const drawRows = region(rows, (page) => (page.error ? problem(page.error) : table(page.rows, errors)));

  function draw(page) {
    drawRows(page, errors);
    show(
      toolbar,
      button("Errors only", () => ((errors = !errors), turn(null)), { kind: "chip", "aria-pressed": `${errors}` }),
      node && button(`${node} ✕`, () => adjust({ node: null }), { kind: "chip", "aria-pressed": "true" }),
      page.rows && pager(page, turn),
    );
  }

  const load = () => read("timeline", { thread, end, node, errors });
  const reload = latest(load, draw, ({ message }) => draw({ error: { message } }));

  function turn(to) {
    end = to;
    rows.scrollTop = 0;
    return reload();
  }

  function update() {
    const same = node === place().node;
    node = place().node;
    return same ? reload() : turn(null);
  }

  return { element: h("div.timeline", null, toolbar, rows), update };
}

function table(rows, errors) {
  if (!rows.length) return empty(errors ? "No errors" : "Nothing has run here yet");
  const longest = Math.max(0.001, ...rows.map((row) => row.seconds ?? 0));
  // A run through the server is queued first, which is worth a row only while it still is.
  const isStale = (row, index) => row.status === "queued" && ["started", "resumed"].includes(rows[index - 1]?.status);
  const shown = rows.filter((row, index) => !isStale(row, index));
  const head = h("thead", null, h("tr", null, COLUMNS.map((name) => h("th", { scope: "col" }, name))));
  return h("table", null, head, h("tbody", null, shown.map((row) => (row.outcome ? work(row, longest) : remark(row)))));
}

const time = (row) => h("td.dim", { title: moment(row.time) }, clock(row.time));

function work(row, longest) {
  const tokens = row.input_tokens + row.output_tokens;
  const name = row.effect
    ? h("span.effect", { title: `An effect of ${row.node}` }, h("span.dim", null, `${row.node} › `), row.effect)
    : h("b", null, row.node);
  const cells = [
    time(row),
    h("td.dim", null, row.step),
    h("td.what", null, name, row.attempt > 1 && h("span.tag", null, `attempt ${row.attempt}`), sent(row)),
    h("td", null, badge(row.outcome)),
    h("td.took", null, row.seconds != null && [bar(row, longest), duration(row.seconds)]),
    h("td", { title: tokens ? `${number(row.input_tokens)} in, ${number(row.output_tokens)} out` : null }, tokens ? number(tokens) : null),
    h("td", null, row.usd ? dollars(row.usd) : null),
  ];
  return [h("tr", null, cells), row.class && reason(row)];
}

// What tells the tasks of a fan-out apart.
function sent(row) {
  if (row.effect || !("input" in row)) return null;
  const text = typeof row.input === "string" ? row.input : JSON.stringify(row.input);
  return h("span.dim", { title: text }, ` ${text.length > INPUT_WIDTH ? `${text.slice(0, INPUT_WIDTH)}…` : text}`);
}

function bar(row, longest) {
  const element = h("span.bar", { "data-look": look(row.outcome) });
  element.style.setProperty("--share", row.seconds / longest);
  return element;
}

function reason(row) {
  const kind = row.kind && h("span.tag", null, row.kind.replace("_", " "));
  const retry = row.retry_at && h("span.dim", null, ` Next attempt at ${clock(row.retry_at)}.`);
  const text = [kind, ` ${className(row.class)}: ${row.message}`, retry];
  return h("tr.reason", null, h("td"), h("td"), h("td", { colspan: 5, title: row.advice }, text));
}

const REMARKS = {
  run: (row) => `Run ${row.status}`,
  edit: (row) => `State edited: ${row.keys.join(", ") || "no key changed"}`,
  travel: () => "Went back to an earlier checkpoint",
  question: (row) => `${row.node} asked: ${row.value}`,
  answer: (row) => (row.withdrawn ? "The answer did not fit, and was taken back" : `Answered: ${row.value}`),
};

function remark(row) {
  return h(`tr.remark.of-${row.type}`, null, time(row), h("td"), h("td", { colspan: 5 }, REMARKS[row.type](row)));
}
