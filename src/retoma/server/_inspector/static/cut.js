// The cut: what a resume will reuse, what it will run, and what is in doubt.

import { h, region } from "./dom.js";
import { count, number, total } from "./format.js";
import { empty, icon } from "./widgets.js";

export function cutPanel() {
  const element = h("div.scroll.cut");
  const draw = region(element, describe);
  return { element, update: (thread) => draw(thread.status, thread.status === "running" ? null : thread.cut) };
}

function describe(status, cut) {
  if (status === "running") return empty("The run is under way", "If it stops, this shows what a resume will do.");
  if (status === "queued" && !total(cut.reuse)) return empty("The run has not started");
  if (status === "done") return empty("Nothing is left to run", `All of its work is in the journal: ${count(total(cut.reuse), "task")}.`);
  const reused = [...tasks(cut.reuse), ...effects(cut.reuse_effects)];
  return [
    part("reused", "Will reuse", "Finished tasks, and finished effects of unfinished ones. None runs again.", reused),
    part("next", "Will run", "Each starts from its first line.", tasks(cut.run)),
    total(cut.route) > 0 && part("next", "Will route", "Each has finished. Its routers are asked where to go.", tasks(cut.route)),
    total(cut.waiting) > 0 && part("waiting", "Will wait", "Each stays behind a question or a breakpoint.", tasks(cut.waiting)),
    part("doubt", "In doubt", DOUBT, effects(cut.in_doubt)),
  ];
}

const DOUBT =
  "Effects that started and have no result. Each is called again with the same idempotency key, " +
  'or asks first if it has on_doubt="ask".';

const tasks = (counts) => Object.entries(counts).map(([node, n]) => ({ name: node, n, what: count(n, "task") }));

function effects(groups) {
  return groups.map(({ node, name, calls, keys }) => ({ name: `${node} › ${name}`, n: calls, what: count(calls, "effect"), keys }));
}

function part(look, title, note, rows) {
  const keys = (row) => row.keys?.map((key) => h("small", null, "Idempotency key ", h("code", null, key)));
  const line = (row) => h("li", null, h("b", null, row.name), h("span.dim", null, row.what), look === "doubt" && keys(row));
  return h(
    "section",
    { "data-look": rows.length ? look : "idle", "aria-label": title },
    h("h2", null, icon(look), title, h("span.count", null, number(total(rows.map((row) => row.n))))),
    h("p.note", null, rows.length ? note : "Nothing."),
    h("ul", null, rows.map(line)),
  );
}
