// The replies that a model is writing, from the stream of the thread's latest run.

import { request, stream } from "../api.js";
import { useEffect, useState } from "../ui.js";

const MODES = ["messages-tuple", "messages"]; // each token, or the message so far
const RETRY_MS = 1000;

/** In the order in which they began. A run that was not asked to stream its messages has none. */
export function useLiveReplies({ thread, status, latest_run: run, served }) {
  const [found, setFound] = useState({});
  const isRunning = served && status === "running";
  useEffect(() => {
    if (!isRunning) return;
    const leaving = new AbortController();
    // A run's stream is given from its first event, so nothing is lost by joining it again.
    const join = () =>
      follow(thread, leaving.signal, (replies) => setFound({ run, replies })).catch((error) => {
        if (error.status === 0 && !leaving.signal.aborted) setTimeout(join, RETRY_MS);
      });
    join();
    return () => leaving.abort();
  }, [thread, run, isRunning]);
  return found.run === run ? found.replies : [];
}

async function follow(thread, signal, use) {
  const runs = `threads/${encodeURIComponent(thread)}/runs`;
  const run = (await request("GET", runs)).findLast(({ status }) => status === "running" || status === "pending");
  const mode = MODES.find((name) => run?.kwargs.stream_mode.includes(name));
  if (!mode) return;
  const replies = new Map();
  for await (const { event, data } of stream(`${runs}/${run.run_id}/stream?stream_mode=${mode}`, signal)) {
    const [message] = event.startsWith("messages") && Array.isArray(data) ? data : [];
    if (!["ai", "AIMessageChunk"].includes(message?.type)) continue;
    const isToken = mode === "messages-tuple" && message.type === "AIMessageChunk";
    const before = isToken ? (replies.get(message.id)?.text ?? "") : "";
    replies.set(message.id, { id: message.id, role: "assistant", text: before + textOf(message.content), calls: [] });
    use([...replies.values()]);
  }
}

const textOf = (content) => [content].flat().map((block) => (typeof block === "string" ? block : (block?.text ?? ""))).join("");
