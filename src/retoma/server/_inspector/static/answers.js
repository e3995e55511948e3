// The answers that fit a question.
//
// `quick` are those of one click, as [label, answer]. `other` labels a form for any other, which starts as `draft`.

import { clip } from "./format.js";
import { blank, isRecord, resolved } from "./json.js";

const verdicts = (yes, no) => [["Approve", yes], ["Reject", no]];
const LABELS = new Map([["approve", "Approve"], ["reject", "Reject"]]);
const option = (value) => [LABELS.get(value) ?? clip(typeof value === "string" ? value : JSON.stringify(value), 40), value];

export const isDoubt = ({ value, response_schema: schema }) => schema?.anyOf?.[0]?.const === "retry" && Boolean(value?.idempotency_key);
export const choices = ({ value, response_schema: schema }) => !schema && Array.isArray(value?.choices) && value.choices.length > 0 && value.choices;

export function answersTo(question) {
  if (isDoubt(question)) {
    const hint = "What the effect would have returned. The node goes on with it, and the effect is not called.";
    return { quick: [["Call it again", "retry"]], other: "It happened…", draft: null, label: "Result", hint, wrap: (result) => ({ result }) };
  }
  if (question.response_schema) return fromSchema(question.response_schema);
  const listed = choices(question) || [];
  const form = listed.find(isRecord);
  const quick = listed.length ? listed.filter((choice) => !isRecord(choice)).map(option) : verdicts(true, false);
  return { quick, other: form ? "Edit…" : "Other answer…", draft: form ?? "" };
}

function fromSchema(root) {
  const parts = (Array.isArray(root.anyOf) ? root.anyOf : [root]).map((part) => resolved(part, root));
  const closed = parts.map(allValues);
  const quick = parts.flatMap((part, index) => closed[index] ?? objectVerdicts(part));
  const open = parts.find((_, index) => !closed[index]);
  return open ? { quick, other: "Answer…", draft: blank(open, root), schema: root } : { quick };
}

/** Every answer that a schema allows, if they can be listed. */
function allValues(schema) {
  if (Array.isArray(schema.enum)) return schema.enum.map(option);
  if ("const" in schema) return [option(schema.const)];
  if (schema.type === "null") return [["None", null]];
  return schema.type === "boolean" ? verdicts(true, false) : null;
}

/** An object that needs nothing but a field such as `approved` can be answered in one click too. */
function objectVerdicts({ required, properties }) {
  const name = required?.length === 1 && required[0];
  const fits = /^(approved?|accept(ed)?|confirm(ed)?|ok)$/.test(name) && properties?.[name]?.type === "boolean";
  return fits ? verdicts({ [name]: true }, { [name]: false }) : [];
}

