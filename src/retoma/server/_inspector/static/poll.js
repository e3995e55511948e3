// Keeping what is on screen up to date.

import { read } from "./api.js";
import { useEffect, useRef, useState } from "./ui.js";

const RETRY_MS = 1000;
const polls = new Set();
let actedAt = -Infinity;

/**
 * What `load(last)` gives, as {data, error}. It is called when `deps` change and, with `every`, again
 * `every(data)` milliseconds after each answer, while the tab is visible. It gives null if `last` still holds.
 * The old data stays until the new arrives, and while the server is away.
 */
export function useLoaded(load, deps, every = null) {
  const [found, setFound] = useState({});
  const latest = useRef();
  latest.current = { load, every };
  useEffect(() => {
    let calls = 0, timer, last;
    async function refresh() {
      clearTimeout(timer);
      const call = ++calls;
      const { data, error } = await latest.current.load(last).then((data) => ({ data }), (error) => ({ error }));
      if (call !== calls) return;
      const isAway = error?.status === 0;
      if (data || (error && !isAway)) setFound({ data: (last = data), error });
      const pause = isAway ? RETRY_MS : latest.current.every?.(last);
      const isHurried = performance.now() - actedAt < 3000;
      if (pause && !document.hidden) timer = setTimeout(refresh, isHurried ? Math.min(300, pause) : pause);
    }
    polls.add(refresh);
    refresh();
    return () => {
      polls.delete(refresh);
      clearTimeout(timer);
      calls++;
    };
  }, deps);
  return found;
}

/** One of the inspector's read routes: read again when its parameters or `version` change, or `every` so many ms. */
export function useRead(route, parameters, { version, every } = {}) {
  return useLoaded(() => read(route, parameters), [route, JSON.stringify(parameters), version], () => every);
}

const refreshAll = () => polls.forEach((now) => now());

/** After an action: look now, and often for a while, since its result is about to arrive. */
export function hurry() {
  actedAt = performance.now();
  refreshAll();
}

document.addEventListener("visibilitychange", () => document.hidden || refreshAll());
