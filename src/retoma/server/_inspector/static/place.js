// Where the person is, kept in the address so that it can be shared: thread, tab, checkpoint and node.

export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function link(to) {
  return `#${new URLSearchParams(Object.entries(to).filter(([, value]) => value != null))}`;
}

export function go(to) {
  location.hash = link(to);
}

/** Move within the open thread. */
export const adjust = (changes) => go({ ...place(), ...changes });
