// A thread's open questions, and the answers that fit each.

import { answer, attempt } from "./actions.js";
import { dialog, editor, field } from "./dialog.js";
import { h } from "./dom.js";
import { clip, count } from "./format.js";
import { blank, isContainer, isRecord, parseTyped, pretty } from "./json.js";
import { tree } from "./value.js";
import { button } from "./widgets.js";

const verdicts = (yes, no) => [["Approve", yes], ["Reject", no]];

/** The one-click answers to a question, as [label, answer], and the draft of any other answer. */
function answersTo({ value, response_schema: schema }) {
  if (schema?.anyOf?.[0]?.const === "retry" && value?.idempotency_key) {
    return { quick: [["Call it again", "retry"]], other: "It happened…", draft: { result: null } };
  }
  if (Array.isArray(schema?.enum)) return { quick: schema.enum.map((option) => [plain(option), option]) };
  if (schema?.type === "boolean") return { quick: verdicts(true, false) };
  if (schema) return { quick: objectVerdicts(schema), other: "Answer…", draft: blank(schema) };
  if (Array.isArray(value?.action_requests)) return toolCallVerdicts(value.action_requests);
  // A question may list its `choices`, as that of `retoma ask` does; an object among them is the form to fill in.
  const form = Array.isArray(value?.choices) && value.choices.find(isRecord);
  return { quick: verdicts(true, false), other: form ? "Edit…" : "Other answer…", draft: form || "" };
}

/** An object that needs nothing but a field such as `approved` can be answered in one click too. */
function objectVerdicts({ required, properties }) {
  const name = required?.length === 1 && required[0];
  const fits = /^(approved?|accept(ed)?|confirm(ed)?|ok)$/.test(name) && properties?.[name]?.type === "boolean";
  return fits ? verdicts({ [name]: true }, { [name]: false }) : [];
}

/** LangChain's review of tool calls takes one decision for each call. */
function toolCallVerdicts(calls) {
  const decide = (decision) => ({ decisions: calls.map(decision) });
  const edit = (call) => ({ type: "edit", edited_action: { name: call?.name, args: call?.args } });
  const quick = verdicts(decide(() => ({ type: "approve" })), decide(() => ({ type: "reject" })));
  return { quick, other: "Edit…", draft: decide(edit) };
}

const plain = (value) => clip(typeof value === "string" ? value : JSON.stringify(value), 40);

function wording(value) {
  if (!isContainer(value)) return h("p.asked", null, typeof value === "string" ? value : JSON.stringify(value));
  if (!isRecord(value) || typeof value.question !== "string") return tree(value, { depth: 3 });
  const { question, ...rest } = value;
  return [wording(question), Object.keys(rest).length > 0 && tree(rest, { depth: 3 })];
}

function answerForm(thread, question, draft) {
  const asText = typeof draft === "string";
  const input = editor(asText ? draft : pretty(draft), 6);
  const json = h("input", { type: "checkbox", checked: !asText });
  dialog({
    title: `Answer ${question.node}`,
    body: [wording(question.value), field("Answer", input), h("label.check", null, json, "Read it as JSON")],
    action: "Send answer",
    submit: () => answer(thread, question.id, json.checked ? parseTyped(input.value, "The answer") : input.value),
  });
  input.focus();
}

function controls(thread, question) {
  const { quick, other, draft } = answersTo(question);
  const send = ([label, value]) =>
    button(label, (event) => attempt(event, () => answer(thread, question.id, value), "Your answer was taken."), {
      kind: label === "Approve" ? "primary" : "plain",
      title: `Answers ${clip(JSON.stringify(value), 200)}`,
      "data-key": `${question.id} ${label}`,
    });
  const write = other && button(other, () => answerForm(thread, question, draft), { "data-key": question.id });
  return h("div.actions", null, quick.map(send), write);
}

export function questions(thread) {
  const one = (question) =>
    h(
      "div.question",
      null,
      h("div", null, h("small", null, h("code", null, question.node), " asks"), wording(question.value)),
      thread.served ? controls(thread, question) : h("small", null, "Answering needs its graph."),
    );
  const left = thread.asked - thread.questions.length;
  return [thread.questions.map(one), left > 0 && h("p.note", null, `${count(left, "more question")} will follow these.`)];
}
