// The box for a chat's next message. What is typed is kept until it has been sent, even across a reload.

import { start } from "../actions.js";
import { isActive, nodes } from "../format.js";
import { Problem } from "../parts.js";
import { withSettings } from "../settings.js";
import { html, useState } from "../ui.js";

/** By what the graph's input `takes`. */
const KINDS = {
  message: { hint: "Message", value: (text) => [{ role: "user", content: text }] },
  text: { hint: "Message", value: (text) => text },
  lines: { hint: "Files or folders, one on each line", value: (text) => text.split("\n").map((line) => line.trim()).filter(Boolean) },
};

function inputOf(text, { key, takes, last = {} }, schema) {
  const value = KINDS[takes].value(text);
  if (key === "__root__") return value;
  const required = Object.entries(last).filter(([name]) => schema?.required?.includes(name));
  return { ...Object.fromEntries(required), [key]: value };
}

export function Box({ thread, server, box }) {
  const storeAs = `retoma.message.${thread.thread}`;
  const [text, setText] = useState(sessionStorage.getItem(storeAs) ?? "");
  const [{ isSending, error }, setSending] = useState({});
  const isPaused = thread.status === "paused" && nodes(thread.next);
  const canSend = text.trim() && !(isSending || isPaused || isActive(thread.status));

  function type(typed) {
    setText(typed);
    sessionStorage.setItem(storeAs, typed);
  }

  async function send(event) {
    event.preventDefault();
    if (!canSend) return;
    setSending({ isSending: true });
    const input = inputOf(text, box, server.graphs.find(({ name }) => name === thread.graph)?.input);
    try {
      if (await withSettings(thread, (settings) => start(thread, input, settings))) type("");
      setSending({});
    } catch (error) {
      setSending({ error });
    }
  }

  function onKeyDown(event) {
    const breaksTheLine = event.shiftKey || (box.takes === "lines" && !event.ctrlKey && !event.metaKey);
    if (event.key === "Enter" && !breaksTheLine && !event.isComposing) send(event);
  }

  return html`<form class="box" onSubmit=${send}>
    ${error && html`<${Problem} error=${error} />`}
    <${Caution} thread=${thread} isPaused=${isPaused} />
    <textarea rows="1" aria-label="Next message" placeholder=${KINDS[box.takes].hint} value=${text} readonly=${isSending}
      onInput=${(event) => type(event.target.value)} onKeyDown=${onKeyDown} />
    <button class="button primary" disabled=${!canSend}>Send</button>
  </form>`;
}

function Caution({ thread, isPaused }) {
  if (isPaused) return html`<small>The thread is paused. Answer or resume it first, or drop its work with New input.</small>`;
  const pending = !isActive(thread.status) && nodes(thread.next);
  return pending && html`<small>Sending drops the work that is pending: ${pending}.</small>`;
}
