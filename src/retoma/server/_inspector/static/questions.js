// A thread's open questions, and the ways to answer them.

import { Action, answer } from "./actions.js";
import { answersTo, choices, isDoubt } from "./answers.js";
import { Check, Editor, Form, open, useDraft } from "./dialog.js";
import { clip, count, isActive, nodes } from "./format.js";
import { isContainer, isRecord, parseExact, parseTyped, pretty } from "./json.js";
import { notify } from "./notices.js";
import { Button } from "./parts.js";
import { Review, reviewOf } from "./review.js";
import { Tree } from "./tree.js";
import { html } from "./ui.js";

const SENT = "Your answer was sent.";

const send = async (thread, question, value) => (await answer(thread, question.id, value)) && notify(SENT);
const Asked = ({ children }) => html`<p class="asked">${children}</p>`;

export const pausedBefore = (next) => (nodes(next) ? `Paused before ${nodes(next)}.` : "Paused.");

export function Questions({ thread }) {
  const left = thread.asked - thread.questions.length;
  // A question that has moved is drawn anew, so that it takes no click that was meant for another.
  const one = (question, n) => html`<${Question} key=${`${question.id} ${n}`} thread=${thread} question=${{ ...question, value: parseExact(question.source) }} />`;
  return html`
    ${thread.misfit && html`<p class="problem text" role="alert"><b>The last answer did not fit. </b>${thread.misfit}</p>`}
    ${thread.questions.map(one)}
    ${left > 0 && html`<p class="note more">${count(left, "more question")} will follow these.</p>`}
    ${!thread.served && html`<p class="note more">To answer, serve its graph or choose it at the top of the thread.</p>`}
    ${thread.served && isActive(thread.status) && html`<p class="note more">It can be answered once the run pauses.</p>`}
  `;
}

function Question({ thread, question }) {
  const review = reviewOf(question);
  const canAnswer = thread.served && !isActive(thread.status);
  return html`<div class="question">
    <div>
      <small><code>${question.node}</code> asks${review && ` for a review of ${count(review.calls.length, "tool call")}`}</small>
      ${review
        ? html`<${Review} id=${question.id} review=${review} send=${canAnswer && ((value) => send(thread, question, value))} />`
        : html`<${Wording} question=${question} />`}
    </div>
    ${canAnswer && !review && html`<${Answers} thread=${thread} question=${question} />`}
  </div>`;
}

function Wording({ question }) {
  const { value } = question;
  if (isDoubt(question)) {
    return html`<${Asked}>${value.effect} was cut off, and may or may not have happened.<//>
      <small class="text">Idempotency key <code>${value.idempotency_key}</code></small>`;
  }
  if (!isContainer(value)) return html`<${Asked}>${typeof value === "string" ? value : JSON.stringify(value)}<//>`;
  if (!isRecord(value) || typeof value.question !== "string") return html`<${Tree} value=${value} depth=${3} />`;
  const { question: text, ...rest } = value;
  if (choices(question)) delete rest.choices; // they are its buttons
  return html`<${Asked}>${text}<//>${Object.keys(rest).length > 0 && html`<${Tree} value=${rest} depth=${3} />`}`;
}

function Answers({ thread, question }) {
  const answers = answersTo(question);
  const quick = ([label, value]) =>
    html`<${Action} kind=${label === "Approve" ? "primary" : "plain"} title=${`Answers ${clip(JSON.stringify(value), 200)}`}
      act=${() => answer(thread, question.id, value)} done=${SENT}>${label}<//>`;
  return html`<div class="actions arming">
    ${answers.quick.map(quick)}
    ${answers.other && html`<${Button} onClick=${() => open(AnswerForm, { thread, question, answers })}>${answers.other}<//>`}
  </div>`;
}

/** Its draft outlives sending it, because only the run finds out whether an answer fits. */
function AnswerForm({ thread, question, answers: { draft: first, schema, label = "Answer", hint, wrap = (value) => value }, close }) {
  const isText = typeof first === "string";
  const { values, bind } = useDraft(`answer ${question.id}`, { text: isText ? first : pretty(first), isJson: !isText });
  const submit = () => send(thread, question, wrap(values.isJson ? parseTyped(values.text, `The ${label.toLowerCase()}`) : values.text));
  return html`<${Form} title=${`Answer ${question.node}`} action="Send answer" submit=${submit} close=${close}>
    <div><${Wording} question=${question} /></div>
    <${Editor} label=${label} hint=${hint} autofocus ...${bind("text")} />
    <${Check} label="Read it as JSON" ...${bind("isJson")} />
    ${schema && html`<details class="folded"><summary>Its schema</summary><pre>${pretty(schema)}</pre></details>`}
  <//>`;
}
