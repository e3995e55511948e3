// Keeping what is on screen up to date.

import { notify } from "./widgets.js";

const polls = new Set();
let offline = null;
let actedAt = -Infinity;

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
      offline?.remove();
      offline = null;
      await released;
      if (call === calls) await use(data);
    } catch (error) {
      if (error.status === 0) offline ??= notify("The server cannot be reached. Trying again…", { failure: true });
      else if (call === calls) fail(error);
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
