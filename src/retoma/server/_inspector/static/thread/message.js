// One message of a chat or of a prompt: its text, its tool calls beside their results, and its sources.

import { count } from "../format.js";
import { isContainer } from "../json.js";
import { Badge, Button, Fold, look } from "../parts.js";
import { Tree } from "../tree.js";
import { html, useState } from "../ui.js";
import { Markdown } from "./markdown.js";

const LONGEST = 20000; // characters that are shown unasked
const LABELS = { system: "System", tool: "Tool", other: "Not a message" };

/** `unanswered` is the status of a call that has no result, if it is to have one. */
export function Message({ message, unanswered }) {
  const { role, name, text, thoughts, calls, sources = [], notes = [], outcome } = message;
  const [shown, show] = useState(null); // the number of the source that is open
  const label = [LABELS[role], name].filter(Boolean).join(" · ");
  const callList = calls.map((call) => html`<${Call} call=${call} unanswered=${unanswered} />`);
  return html`<article class="message" data-role=${role} data-look=${message.is_error ? "failed" : null} aria-label=${role}>
    ${(label || message.is_error) && html`<small>${label} ${message.is_error && html`<${Badge} status="error" />`}</small>`}
    ${thoughts && html`<${Fold} class="folded" summary="Reasoning"><p class="text dim">${thoughts}</p><//>`}
    ${message.sources && callList}
    ${text && html`<${Text} text=${text} isMarkdown=${role === "assistant"} mark=${(plain) => withCitations(plain, sources, show)} />`}
    <${Attachments} blocks=${message.attachments} />
    ${!message.sources && callList}
    ${outcome && outcome !== "answered" && html`<p>${!text && "It has no answer. "}<span class="tag">${outcome.replaceAll("_", " ")}</span></p>`}
    ${notes.map((note) => html`<p class="note">${note}</p>`)}
    ${sources.length > 0 && html`<${Sources} sources=${sources} shown=${shown} show=${show} />`}
  </article>`;
}

function Text({ text, isMarkdown, mark }) {
  const [isWhole, setWhole] = useState(false);
  const part = isWhole ? text : text.slice(0, LONGEST);
  return html`
    ${isMarkdown ? html`<${Markdown} source=${part} text=${mark} />` : html`<p class="text">${part}</p>`}
    ${part.length < text.length && html`<${Button} kind="link" onClick=${() => setWhole(true)}>Show all ${count(text.length, "character")}<//>`}
  `;
}

/** Images and files are shown as their data, and never loaded. */
const Attachments = ({ blocks = [] }) =>
  blocks.map((block) => html`<${Fold} class="folded" summary="Attachment: ${String(block.type)}"><${Tree} value=${block} /><//>`);

function Call({ call: { name, args, result, is_error: isError, attachments }, unanswered }) {
  const status = isError ? "error" : result === null ? unanswered : "finished";
  return html`<div class="call" data-look=${look(status ?? "idle")} role="group" aria-label="Call of ${name}">
    <header><code>${name}</code>${status && html`<${Badge} status=${status} />`}</header>
    <div class="args">${isContainer(args) && !Object.keys(args).length ? html`<small>No arguments</small>` : html`<${Tree} value=${args} />`}</div>
    ${result !== null && html`<div class="result"><${Tree} value=${result} /><${Attachments} blocks=${attachments} /></div>`}
  </div>`;
}

/** Each [1] that names a source becomes a button that opens it. */
function withCitations(plain, sources, show) {
  return plain.split(/(\[\d+\])/).map((piece) => {
    const source = sources.find(({ number }) => piece === `[${number}]`);
    const where = source && `${source.path}, ${source.place}`;
    return source ? html`<${Button} kind="citation" title=${where} aria-label="Source ${source.number}" onClick=${() => show(source.number)}>${source.number}<//>` : piece;
  });
}

/** Those that were found but not cited are folded away, if any was cited. */
function Sources({ sources, shown, show }) {
  const others = sources.some((source) => source.is_cited) ? sources.filter((source) => !source.is_cited) : [];
  const one = ({ number, path, place, text }) =>
    html`<div class="source">
      <${Button} kind="quiet" aria-expanded=${number === shown} onClick=${() => show(number === shown ? null : number)}>
        <span class="count">${number}</span><b>${path}</b><span>${place}</span>
      <//>
      ${number === shown && html`<blockquote class="text">${text}</blockquote>`}
    </div>`;
  return html`<div class="sources" role="group" aria-label="Sources">
    ${sources.filter((source) => !others.includes(source)).map(one)}
    ${others.length > 0 && html`<${Fold} class="folded" summary="${count(others.length, "more source")}, not cited">${others.map(one)}<//>`}
  </div>`;
}
