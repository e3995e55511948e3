// The cut: what a resume will reuse, what it will run, and what is in doubt.

import { count, number, total } from "../format.js";
import { Empty, Icon, Pager } from "../parts.js";
import { useRead } from "../poll.js";
import { html, useState } from "../ui.js";
import { keyed, Row } from "./row.js";

const PARTS = {
  reuse: { look: "reused", title: "Will reuse", note: "Finished tasks, and finished effects of unfinished ones. None runs again." },
  run: { look: "next", title: "Will run", note: "Each starts from its first line." },
  route: { look: "next", title: "Will route", note: "Each has finished. Its routers are asked where to go." },
  waiting: { look: "waiting", title: "Will wait", note: "Each stays behind a question or a breakpoint." },
  in_doubt: {
    look: "doubt",
    title: "In doubt",
    note: 'Effects that started and have no result. Each is called again with the same idempotency key, or asks first if it has on_doubt="ask".',
  },
};

export function Cut({ thread }) {
  const { status, cut } = thread;
  if (status === "running") return html`<${Empty} title="The run is under way">If it stops, this shows what a resume will do.<//>`;
  if (status === "queued" && !total(cut.reuse)) return html`<${Empty} title="The run has not started" />`;
  if (status === "done") return html`<${Empty} title="Nothing is left to run">All of its work is in the journal: ${count(total(cut.reuse), "task")}.<//>`;
  const part = (name, lines) => html`<${Part} thread=${thread} name=${name} lines=${lines} />`;
  return html`<div class="scroll cut">
    ${part("run", tasks(cut.run))}
    ${total(cut.route) > 0 && part("route", tasks(cut.route))}
    ${total(cut.waiting) > 0 && part("waiting", tasks(cut.waiting))}
    ${part("in_doubt", effects(cut.in_doubt))}
    ${part("reuse", [...tasks(cut.reuse), ...effects(cut.reuse_effects)])}
  </div>`;
}

const tasks = (counts) => Object.entries(counts).map(([node, n]) => ({ name: node, n, what: count(n, "task") }));
const effects = (groups) => groups.map(({ node, name, calls, keys }) => ({ name: `${node} › ${name}`, n: calls, what: count(calls, "effect"), keys }));

function Part({ thread, name, lines }) {
  const { look, title, note } = PARTS[name];
  const keys = (line) => line.keys.map((key) => html`<small>Idempotency key <code>${key}</code></small>`);
  const one = (line) => html`<li><b>${line.name}</b><span class="dim">${line.what}</span>${name === "in_doubt" && keys(line)}</li>`;
  return html`<section class="part" data-look=${lines.length ? look : "idle"} aria-label=${title}>
    <h2><${Icon} name=${look} />${title}<span class="count">${number(total(lines.map((line) => line.n)))}</span></h2>
    <p class="note">${lines.length ? note : "Nothing."}</p>
    <ul>${lines.map(one)}</ul>
    ${lines.length > 0 && name !== "in_doubt" && html`<${Tasks} thread=${thread} part=${name} />`}
  </section>`;
}

function Tasks({ thread, part }) {
  const [end, turn] = useState(null);
  const { data: page } = useRead("cut", { thread: thread.thread, part, end }, { version: thread.version });
  return (
    page?.rows.length > 0 &&
    html`<div class="rows brief">
      ${keyed(page.rows).toReversed().map(([key, row]) => html`<${Row} key=${key} thread=${thread} row=${row} />`)}
      <${Pager} page=${page} turn=${turn} />
    </div>`
  );
}
