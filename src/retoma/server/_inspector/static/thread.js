// One thread: its header, what needs attention, its graph and three tabs.

import { attempt, cancel, resume } from "./actions.js";
import { read } from "./api.js";
import { Controls } from "./controls.js";
import { html, render } from "./ui.js";
import { cutPanel } from "./cut.js";
import { h, Mounted, region, show } from "./dom.js";
import { className, count, dollars, duration, isActive, moment, nodes, number, total } from "./format.js";
import { editForm, forkForm, inputForm } from "./forms.js";
import { graphPanel } from "./graph.js";
import { adjust, place } from "./place.js";
import { latest, poll } from "./poll.js";
import { pausedBefore, questions, waits } from "./questions.js";
import { statePanel } from "./state.js";
import { timelinePanel } from "./timeline.js";
import { badge, button, empty } from "./widgets.js";

const TABS = { timeline: "Timeline", state: "State", cut: "Cut on resume" };
const CRASHED = "Its process ended in the middle of the run. A resume reuses all the work that had finished.";
const OVER_BUDGET = "Resume keeps the same budget. Raise it in the graph, or with a --max option of retoma resume.";

export function threadView(id, server) {
  let thread = null;
  let picked;
  const [element, head, alerts, tabs] = [h("div.thread"), h("header"), h("div.alerts"), h("div.tabs", { role: "tablist" })];
  const body = h("div.tab-body", { role: "tabpanel" });
  const graph = graphPanel();
  const panels = { timeline: timelinePanel(id), state: statePanel(id), cut: cutPanel() };
  const parts = [head, alerts, h("div.split", null, graph.element, h("section.details", null, tabs, body))];
  const drawAlerts = region(alerts, () => attention(thread));
  const drawTabs = region(tabs, (chosen) => Object.keys(TABS).map((name, index) => tab(name, index, chosen)));
  const [titles, actions] = [h("div.titles"), h("div")];
  head.append(titles, actions);

  async function moved() {
    if (!thread) return;
    if (picked !== place().graph) return void polling.now();
    const chosen = Object.hasOwn(TABS, place().tab) ? place().tab : "timeline";
    drawTabs(chosen);
    if (body.firstChild !== panels[chosen].element) show(body, panels[chosen].element);
    graph.update(thread);
    await panels[chosen].update(thread);
  }

  async function use(found) {
    if (!found) return;
    if (!thread) show(element, parts);
    thread = found;
    show(titles, heading(thread));
    render(html`<${Controls} thread=${thread} server=${server} />`, actions);
    drawAlerts(thread.waits, thread.events, thread.questions, thread.asked, thread.served, thread.graph, thread.failure, thread.status, isActive(thread.status) || thread.next);
    await moved();
  }

  function fail(error) {
    thread = null;
    show(element, empty(error.status === 404 ? "No such thread" : "This thread cannot be read", error.message));
  }

  show(element, h("p.loading", null, "Reading the journal…"));
  function load() {
    const unless = picked === place().graph ? thread?.version : null;
    return read("thread", { thread: id, unless, graph: (picked = place().graph) });
  }

  const polling = poll(latest(load, use, fail), () => (!thread || (isActive(thread.status) && thread.status !== "sleeping") ? 400 : 1000));
  return { element, moved, stop: polling.stop };
}

function tab(name, index, chosen) {
  function onkeydown(event) {
    const all = [...event.target.parentNode.children];
    const next = all.at((index + { ArrowRight: 1, ArrowLeft: -1 }[event.key]) % all.length);
    if (event.key === "ArrowRight" || event.key === "ArrowLeft") next.focus(), next.click();
  }
  const state = { "aria-selected": `${name === chosen}`, tabindex: name === chosen ? 0 : -1 };
  const options = { kind: "tab", role: "tab", "data-shortcut": index + 1, onkeydown, ...state };
  return button(TABS[name], () => adjust({ tab: name }), options);
}

function heading({ thread, status, graph, spent, budget, updated }) {
  function fact(name, all, part = number) {
    if (budget?.[name] != null) return h("span", { title: "Spent, of its budget" }, `${part(spent[name])} of ${all(budget[name])}`);
    return spent[name] > 0 && h("span", null, all(spent[name]));
  }
  return [
    h("div.title", null, h("h1", null, thread), badge(status)),
    h(
      "p.facts",
      null,
      graph && h("span", null, graph),
      fact("steps", (n) => count(n, "step")),
      fact("seconds", duration, duration),
      fact("model_calls", (n) => count(n, "model call")),
      fact("tokens", (n) => count(n, "token")),
      fact("usd", dollars, dollars),
      h("span", null, moment(updated)),
    ),
  ];
}

function attention(thread) {
  return [
    thread.failure && !thread.misfit && failure(thread.failure),
    thread.status === "crashed" && failure({ class: "Crashed", message: CRASHED }),
    thread.asked > 0 && h("section.callout", { "data-look": "waiting", "aria-label": "Questions" }, questions(thread)),
    thread.waits.length > 0 && h("section.callout", { "data-look": "waiting", "aria-label": "Waits" }, waits(thread)),
    total(thread.events) > 0 && h("p.callout", { "data-look": "next" }, `Events that nobody has taken: ${nodes(thread.events)}.`),
    thread.status === "paused" && !thread.asked && !thread.waits.length && h("p.callout", { "data-look": "waiting" }, pausedBefore(thread.next)),
  ];
}

function failure(error) {
  const advice = error.class === "retoma.errors.BudgetExceededError" ? OVER_BUDGET : error.advice;
  return h(
    "section.callout",
    { "data-look": "failed", "aria-label": "Error" },
    h("p", null, h("strong", { title: error.class }, className(error.class)), " ", error.kind && h("span.tag", null, error.kind.replace("_", " "))),
    h("p.text", null, error.message),
    advice && h("p.note", null, advice),
    error.traceback && h("details", null, h("summary", null, "Traceback"), h("pre", null, error.traceback)),
  );
}

export const Thread = ({ id, server }) => html`<${Mounted} make=${() => threadView(id, server)} />`;
