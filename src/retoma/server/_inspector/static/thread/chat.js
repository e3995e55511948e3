// A thread as a chat: its newest messages, the reply that is being written, and a box for the next.

import { isActive, nodes, number } from "../format.js";
import { Badge, Button, Problem } from "../parts.js";
import { useRead } from "../poll.js";
import { html, useLayoutEffect, useRef, useState } from "../ui.js";
import { Box } from "./box.js";
import { Spent } from "./header.js";
import { useLiveReplies } from "./live.js";
import { Message } from "./message.js";

const EARLIER = 100; // messages that one press adds
const NEAR_THE_END = 40; // pixels
const UNANSWERED = { running: "running", queued: "queued", paused: "waiting", sleeping: "waiting" };

export function Chat({ thread, server }) {
  const [start, setStart] = useState(null);
  const { data: chat, error } = useRead("chat", { thread: thread.thread, start }, { version: thread.version });
  const replies = useLiveReplies(thread);
  const pane = useSteadyScroll(chat?.start);
  if (error) return html`<${Problem} error=${error} />`;
  const { entries = [], status } = chat ?? {};
  // New messages push the oldest out, but not while the person is reading back.
  const holdWhileReading = () => below(pane.current) > NEAR_THE_END && setStart((held) => held ?? chat.start);
  const lastOfModel = entries.findLastIndex((entry) => entry.role !== "tool");
  const one = (entry, index) =>
    html`<div class="entry" key=${chat.start + index}>
      <${Message} message=${entry} unanswered=${(index === lastOfModel && UNANSWERED[status]) || "no_result"} />
      ${entry.spent && html`<p class="facts" title="Spent in this turn"><${Spent} spent=${entry.spent} names=${["seconds", "model_calls", "tokens", "usd"]} /></p>`}
    </div>`;
  return html`<div class="chat">
    <div class="scroll" ref=${pane} onScroll=${holdWhileReading} tabindex="0" role="log" aria-label="Messages">
      <div class="entries">
        ${chat?.start > 0 &&
        html`<${Button} kind="chip" onClick=${() => setStart(Math.max(0, chat.start - EARLIER))}>Show earlier messages (${number(chat.start)})<//>`}
        ${entries.map(one)}
        ${isActive(status) && unstored(replies, entries).map((reply) => html`<div class="entry live" key=${reply.id}><${Message} message=${reply} /></div>`)}
        ${isActive(thread.status) && html`<p class="at-work"><${Badge} status=${thread.status} /> ${nodes(thread.next)}</p>`}
      </div>
    </div>
    ${chat?.box && thread.served && html`<${Box} thread=${thread} server=${server} box=${chat.box} />`}
  </div>`;
}

/** The replies that came after the newest one that the state has. */
function unstored(replies, entries) {
  const ids = new Set(entries.map((entry) => entry.id));
  return replies.slice(replies.findLastIndex((reply) => ids.has(reply.id)) + 1).filter((reply) => reply.text);
}

const below = ({ scrollHeight, scrollTop, clientHeight }) => scrollHeight - scrollTop - clientHeight;

/** A pane that follows its end while the person is there, and keeps its place when earlier messages are added. */
function useSteadyScroll(start) {
  const [pane, earliest] = [useRef(), useRef()];
  const wasBelow = pane.current ? below(pane.current) : 0;
  useLayoutEffect(() => {
    const hasEarlier = start < earliest.current;
    if (pane.current && (hasEarlier || wasBelow < NEAR_THE_END)) pane.current.scrollTop += below(pane.current) - (hasEarlier ? wasBelow : 0);
    earliest.current = start;
  });
  return pane;
}
