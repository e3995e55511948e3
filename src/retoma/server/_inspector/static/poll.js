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

// A redraw between the press of a button and its release would swallow the click, so redraws wait.
let released;
addEventListener("pointerdown", () => {
  released = new Promise((resolve) => {
    addEventListener("pointerup", () => setTimeout(resolve), { once: true });
    setTimeout(resolve, 500);
  });
});

/** Wrap `load` so that only its latest call reaches `use` or `fail`. */
export function latest(load, use, fail) {
  let calls = 0;
  return async (...args) => {
    const call = ++calls;
    try {
      const data = await load(...args);
      await released;
      if (call === calls) await use(data);
    } catch (error) {
      if (error.status !== 0 && call === calls) fail(error);
    }
  };
}

/** Run `refresh` now, and `pause()` milliseconds after each time it ends, while the tab is visible. */
export function poll(refresh, pause = () => 2000) {
  let timer;
  async function now() {
    clearTimeout(timer);
    await refresh();
    clearTimeout(timer);
    if (polls.has(now) && !document.hidden) timer = setTimeout(now, performance.now() - actedAt < 3000 ? 300 : pause());
  }
  function stop() {
    polls.delete(now);
    clearTimeout(timer);
  }
  polls.add(now);
  now();
  return { now, stop };
}

const refreshAll = () => polls.forEach((now) => now());

/** After an action: look now, and often for a while, since its result is about to arrive. */
export function hurry() {
  actedAt = performance.now();
  refreshAll();
}

document.addEventListener("visibilitychange", () => document.hidden || refreshAll());
