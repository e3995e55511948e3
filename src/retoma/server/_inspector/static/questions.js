// What a paused thread waits for: its open questions, or else a resume.

import { answer, attempt } from "./actions.js";
import { answersTo, choices, isDoubt, toolCalls } from "./answers.js";
import { dialog, editor, field, folded } from "./dialog.js";
import { Drawn, h } from "./dom.js";
import { clip, count, isActive, moment, nodes } from "./format.js";
import { isContainer, isRecord, parseTyped, pretty } from "./json.js";
import { tree } from "./value.js";
import { html } from "./ui.js";
import { button, notify } from "./widgets.js";

const SENT = "Your answer was sent.";
/** By question. Only the run finds out that an answer does not fit, and by then its form has closed. */
const typed = new Map();

const asked = (...text) => h("p.asked", null, text);
const others = (rest) => Object.keys(rest).length > 0 && tree(rest, { depth: 3 });

function wording(question) {
  const { value } = question;
  if (isDoubt(question)) {
    const key = h("small.text", null, "Idempotency key ", h("code", null, value.idempotency_key));
    return [asked(`${value.effect} was cut off, and may or may not have happened.`), key];
  }
  if (toolCalls(question)) {
    const { action_requests: calls, review_configs: _, ...rest } = value;
    return [calls.map(toolCall), others(rest)];
  }
  if (!isContainer(value)) return asked(typeof value === "string" ? value : JSON.stringify(value));
  if (!isRecord(value) || typeof value.question !== "string") return tree(value, { depth: 3 });
  const { question: text, ...rest } = value;
  if (choices(question)) delete rest.choices; // they are its buttons
  return [asked(text), others(rest)];
}

function toolCall({ name, args, description, ...rest }) {
  return [asked(`Call ${name}?`), typeof description === "string" && h("p.note.text", null, description), tree(args ?? {}, { depth: 2 }), others(rest)];
}

function answerForm(thread, question, { draft, schema, label = "Answer", hint, wrap = (value) => value }) {
  const asText = typeof draft === "string";
  const first = typed.get(question.id) ?? { text: asText ? draft : pretty(draft), json: !asText };
  const input = editor(first.text);
  const json = h("input", { type: "checkbox", checked: first.json });
  dialog({
    title: `Answer ${question.node}`,
    body: [
      h("div", null, wording(question)),
      field(label, input, hint),
      h("label.check", null, json, "Read it as JSON"),
      schema && folded("Its schema", h("pre", null, pretty(schema))),
    ],
    action: "Send answer",
    async submit() {
      typed.set(question.id, { text: input.value, json: json.checked });
      const value = json.checked ? parseTyped(input.value, `The ${label.toLowerCase()}`) : input.value;
      if (await answer(thread, question.id, wrap(value))) notify(SENT);
    },
  });
  input.focus();
}

function controls(thread, question) {
  if (!thread.served) return null;
  if (isActive(thread.status)) return h("small", null, "It can be answered once the run pauses.");
  const answers = answersTo(question);
  const send = ([label, value]) =>
    button(label, (event) => attempt(event, () => answer(thread, question.id, value), SENT), {
      kind: label === "Approve" ? "primary" : "plain",
      title: `Answers ${clip(JSON.stringify(value), 200)}`,
      "data-key": `${question.id} ${label}`,
    });
  const write = answers.other && button(answers.other, () => answerForm(thread, question, answers), { "data-key": question.id });
  return h("div.actions", null, answers.quick.map(send), write);
}

export function questions(thread) {
  const one = (question) =>
    h(
      "div.question",
      null,
      h("div", null, h("small", null, h("code", null, question.node), " asks"), wording(question)),
      controls(thread, question),
    );
  const left = thread.asked - thread.questions.length;
  return [
    thread.misfit && h("p.problem.text", { role: "alert" }, h("b", null, "The last answer did not fit. "), thread.misfit),
    thread.questions.map(one),
    left > 0 && h("p.note.more", null, `${count(left, "more question")} will follow these.`),
    !thread.served && h("p.note.more", null, "To answer, serve its graph or choose it at the top of the thread."),
  ];
}

const WAITING = { sleep: "sleeps", backoff: "backs off", question: "waits for an answer", event: "waits for the event " };

/** The times and events that a thread waits for. */
export const waits = (thread) =>
  thread.waits.map(({ node, kind, event, until, needs_resume }) =>
    h("p.wait", null, h("code", null, node), ` ${WAITING[kind]}${event ?? ""}`, until && ` until ${moment(until)}`, ".",
      needs_resume && " As a fork, it needs a resume first."),
  );

export const pausedBefore = (next) => (nodes(next) ? `Paused before ${nodes(next)}.` : "Paused.");

export function Questions({ thread }) {
  const from = [thread.questions, thread.asked, thread.served, thread.graph, thread.misfit, thread.status];
  return html`<${Drawn} from=${from} draw=${() => questions(thread)} />`;
}
