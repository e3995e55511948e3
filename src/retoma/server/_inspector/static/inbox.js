// Everything that waits for a person.

import { attempt, resume } from "./actions.js";
import { read } from "./api.js";
import { h, Mounted, region } from "./dom.js";
import { link } from "./place.js";
import { latest, poll } from "./poll.js";
import { pausedBefore, questions, waits } from "./questions.js";
import { cursorPages } from "./sidebar.js";
import { html } from "./ui.js";
import { button, empty, problem, since } from "./widgets.js";

function inboxView(server) {
  const list = h("div.cards");
  const pages = cursorPages(() => polling.now());
  const draw = region(list, (page) => {
    if (page.error) return problem(page.error);
    return [page.threads.length ? page.threads.map(card) : nothing(server), pages.controls(page.next)];
  });
  const load = () => read("inbox", { before: pages.cursor() });
  const polling = poll(latest(load, (page) => draw(page, pages.cursor()), ({ message }) => draw({ error: { message } })));
  const header = h("header", null, h("h1", null, "Inbox"), h("p", null, "Runs that wait for a person, newest first."));
  return { element: h("div.inbox", null, header, list), stop: polling.stop };
}

function nothing(server) {
  const start = server.graphs.length
    ? "Choose a thread from the list, or start a new run."
    : ["To start and answer runs from here, serve their graph: ", h("code", null, "retoma serve app.py:graph")];
  return empty("Nothing is waiting for you", "A run that asks a question or reaches a breakpoint appears here.", start);
}

function card(thread) {
  const header = h(
    "header",
    null,
    h("a", { href: link({ thread: thread.thread }) }, thread.thread),
    thread.graph && h("span.tag", null, thread.graph),
    since(thread.updated),
  );
  const body = thread.questions.length ? questions(thread) : !thread.waits.length && breakpoint(thread);
  return h("article.card", null, header, body, thread.waits.length > 0 && h("div.question", null, h("div", null, waits(thread))));
}

function breakpoint(thread) {
  const text = thread.error ?? pausedBefore(thread.next);
  const act = (event) => attempt(event, () => resume(thread), "Resumed.");
  const controls = thread.served && h("div.actions", null, button("Resume", act, { "data-key": thread.thread }));
  return h("div.question", null, h("p", null, text), controls);
}

export const Inbox = ({ server }) => html`<${Mounted} make=${() => inboxView(server)} />`;
