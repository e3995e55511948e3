// The buttons at the top of a thread.

import { attempt, cancel, resume } from "./actions.js";
import { Drawn, h } from "./dom.js";
import { isActive } from "./format.js";
import { editForm, forkForm, inputForm } from "./forms.js";
import { adjust } from "./place.js";
import { html, useRef } from "./ui.js";
import { button } from "./widgets.js";

export function Controls({ thread, server }) {
  const current = useRef();
  current.current = thread;
  const from = [thread.status, thread.served, thread.fitting, thread.needs_answer];
  return html`<${Drawn} class="actions" from=${from} draw=${() => controls(() => current.current, server)} />`;
}

function controls(current, server) {
  const { status, served, fitting, needs_answer } = current();
  const pick = (graph) => button(`Use graph ${graph}`, () => adjust({ graph }), { title: "It has every node that ran here." });
  if (!served && fitting.length) return [h("small", null, "This thread names no served graph."), fitting.map(pick)];
  if (!served) return server.graphs.length > 0 && h("span.tag", null, "Its graph is not served here");
  const act = (action, done) => (event) => attempt(event, () => action(current()), done);
  if (isActive(status)) return button("Cancel run", act(cancel, "Cancelled. Finished work is kept."));
  const resumable = status !== "done" && !needs_answer;
  return [
    button("Edit state…", () => editForm(current())),
    button("Fork…", () => forkForm(current())),
    button("New input…", () => inputForm(server, current())),
    resumable && button("Resume", act(resume, "Resumed."), { kind: "primary" }),
  ];
}
