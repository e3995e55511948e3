// Preact, with htm's templates in place of a build step. A value in a template is always text, never markup.

import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";
import { useLayoutEffect, useState } from "./vendor/preact-hooks.js";

export { Fragment, h, render } from "./vendor/preact.js";
export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "./vendor/preact-hooks.js";

export const html = htm.bind(h);

/** A value that lives outside any component. One that calls `use()` is drawn again when it is set. */
export function shared(value) {
  const watchers = new Set();
  return {
    get: () => value,
    set(next) {
      value = next;
      for (const watcher of watchers) watcher(next);
    },
    use() {
      const [, watcher] = useState(value);
      useLayoutEffect(() => {
        watchers.add(watcher);
        return () => watchers.delete(watcher);
      }, []);
      return value;
    },
  };
}

/** Scroll `pane`, and nothing around it, to centre an element that is out of its sight. */
export function reveal(pane, element) {
  if (!element) return;
  const [outer, inner] = [pane.getBoundingClientRect(), element.getBoundingClientRect()];
  function by(from, to) {
    const isHidden = inner[from] < outer[from] || inner[to] > outer[to];
    return isHidden ? (inner[from] + inner[to] - outer[from] - outer[to]) / 2 : 0;
  }
  pane.scrollBy(by("left", "right"), by("top", "bottom"));
}
