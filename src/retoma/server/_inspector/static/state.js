// The state at any checkpoint, and how it differs from the one before.

import { read } from "./api.js";
import { h, region, reveal, show } from "./dom.js";
import { count, keyName, moment, nodes, number } from "./format.js";
import { forkForm } from "./forms.js";
import { adjust, link, place } from "./place.js";
import { latest } from "./poll.js";
import { entry, tree } from "./value.js";
import { button, empty, notifyFailure, oneStop, problem } from "./widgets.js";

const SOURCES = { input: "input", update: "edit", fork: "fork", migration: "migration" };
const cause = (checkpoint) => SOURCES[checkpoint.source] ?? nodes(checkpoint.ran);

export function statePanel(id) {
  const [list, detail] = [h("nav.checkpoints", { "aria-label": "Checkpoints" }), h("div.scroll.checkpoint")];
  const [opened, settle] = [new Map(), oneStop(list)];
  let thread, revealed;

  const drawList = region(list, (page, chosen) => page.checkpoints.map((checkpoint) => item(checkpoint, chosen)));
  const drawDetail = region(detail, (found) => {
    if (found.error) return problem(found.error);
    return found.checkpoint ? describe(thread, found, opened) : empty("No checkpoint yet");
  });

  function load() {
    const asked = { thread: id, checkpoint: place().checkpoint };
    return Promise.all([read("checkpoints", asked), read("state", asked)]);
  }

  function use([page, found]) {
    drawList(page, found.checkpoint);
    settle();
    drawDetail(found, thread.served);
    if (revealed !== place().checkpoint) reveal(list, list.querySelector("[aria-current]"));
    revealed = place().checkpoint;
  }

  const reload = latest(load, use, ({ message }) => drawDetail({ error: { message } }));
  const element = h("div.state", null, h("div.history", null, stepFinder(id), list), detail);
  return { element, update: (current) => ((thread = current), reload()) };
}

function stepFinder(thread) {
  const input = h("input", { type: "number", min: -1, required: true, placeholder: "Go to step", "aria-label": "Go to step" });
  function onsubmit(event) {
    event.preventDefault();
    read("step", { thread, step: input.valueAsNumber }).then(adjust, notifyFailure);
  }
  return h("form", { onsubmit }, input, button("Latest", () => adjust({ checkpoint: null }), { kind: "quiet" }));
}

function item(found, chosen) {
  const { checkpoint, step, subgraph } = found;
  const href = link({ ...place(), tab: "state", checkpoint });
  return h(
    subgraph ? "a.inner" : "a",
    { href, "data-key": checkpoint, "aria-current": checkpoint === chosen && "step" },
    h("span.step", null, step),
    h("span", null, subgraph && h("span.dim", null, `${subgraph} › `), cause(found)),
  );
}

function describe(thread, found, opened) {
  const title = `Step ${found.step}${found.subgraph ? ` of ${found.subgraph}` : ""}`;
  const facts = [cause(found) && `After ${cause(found)}`, nodes(found.next) && `Next: ${nodes(found.next)}`, moment(found.time)];
  const left = found.changed - found.changes.length;
  return [
    h(
      "header",
      null,
      h("div", null, h("h2", { title: found.checkpoint }, title), h("p.facts", null, facts.map((f) => f && h("span", null, f)))),
      thread.served && button("Fork from here…", () => forkForm(thread, found)),
    ),
    h("h3", null, "Changes from the step before"),
    found.changes.length ? found.changes.map(change) : h("p.note", null, found.compared ? "None." : "No earlier checkpoint is kept."),
    left > 0 && h("p.note", null, `And ${count(left, "more change")}.`),
    h("h3", null, "State"),
    found.values.length ? h("div.tree", null, found.values.map((v) => value(thread, found, v, opened))) : h("p.note", null, "Empty."),
  ];
}

/** Part of a list, under the indices that it has in the whole. */
const numbered = (part, first) => (first == null ? part : Object.fromEntries(part.map((item, n) => [first + n, item])));

function change(found) {
  const side = (name, sign) => name in found && h(`div.side.${name}`, null, h("span.sign", null, sign), tree(numbered(found[name], found.index)));
  const note = found.large ? `${found.change}, too large to show here` : found.change;
  return h("div.change", null, h("p", null, h("code", null, keyName(found.path)), h("span.dim", null, note)), side("before", "−"), side("after", "+"));
}

/** A large value is fetched only when it is asked for. */
function value(thread, { checkpoint }, found, opened) {
  if ("value" in found) return entry(keyName(found.key), found.value, { opened });
  const load = () =>
    read("value", { thread: thread.thread, checkpoint, key: found.key }).then(
      (whole) => holder.replaceWith(entry(found.key, whole.value, { opened: new Map([[`/${found.key}`, true]]) })),
      (error) => show(holder, problem(error)),
    );
  const size = `Load ${number(Math.round(found.bytes / 1000))} KB`;
  const holder = h("div.leaf", null, h("span.key", null, found.key), button(size, load, { kind: "link" }));
  return holder;
}
