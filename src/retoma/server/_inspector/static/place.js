// Where the person is and what they filter by, kept in the address so that it can be shared and gone back to.

import { shared } from "./ui.js";

export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

const current = shared(place());
addEventListener("hashchange", () => current.set(place()));
export const usePlace = current.use;

/** The address of a place. Parts that are null or empty are left out. */
export function link(to) {
  const given = Object.entries(to).filter(([, value]) => value != null && value !== "");
  return `#${new URLSearchParams(given)}`;
}

/** With `replace`, as while a person types, Back skips the place that is left. */
export function go(to, { replace = false } = {}) {
  location[replace ? "replace" : "assign"](link(to));
}

/** Change some parts of the place, and keep the rest. */
export const adjust = (changes, options) => go({ ...place(), ...changes }, options);

/** The parts that filter the list of threads, which stays beside whatever is opened. */
const LIST_FILTERS = ["status", "part", "of", "meta", "since", "until"];

/** The place of a thread or a view, beside the same list. */
export function beside(to) {
  const here = place();
  return { ...Object.fromEntries(LIST_FILTERS.map((name) => [name, here[name]])), ...to };
}
