// Numbers, times and values as short text.

export const number = (n) => n.toLocaleString("en-US");
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
/** To the cent, and below a dollar to three significant digits, so that a small cost never shows as nothing. */
export function dollars(usd) {
  const digits = usd >= 1 || !usd ? { minimumFractionDigits: 2, maximumFractionDigits: 2 } : { maximumSignificantDigits: 3 };
  return `$${usd.toLocaleString("en-US", digits).replace(/\.\d$/, "$&0")}`;
}
export const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const total = (counts) => Object.values(counts).reduce((sum, n) => sum + n, 0);
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });
export const moment = (time) => new Date(time).toLocaleString();
export const isActive = (status) => status === "running" || status === "queued" || status === "sleeping";
export const nodeName = (name) => name.replace(/__(start|end)__$/, "$1");
/** A class without its module. */
export const className = (name) => name.replace(/^\S*\.(?=\w+$)/, "");
export const keyName = (key) => key.replace(/^__root__/, "state").replace(/^__end__/, "result").replace(/^__previous__/, "previous");

export function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${(seconds / 86400).toFixed(1)} d`;
}

export function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} d ago`;
}

/** {search: 3, rank: 1} as "search ×3, rank". */
export function nodes(counts) {
  return Object.entries(counts)
    .map(([name, n]) => (n > 1 ? `${nodeName(name)} ×${number(n)}` : nodeName(name)))
    .join(", ");
}
