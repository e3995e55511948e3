// Keyboard shortcuts. A control takes one by having `data-shortcut`. None of them acts on a run.

import { Form, open } from "./dialog.js";
import { html } from "./ui.js";

const HELP = [
  ["j k", "Next and previous thread"],
  ["↑ ↓", "Move in a list of threads or checkpoints"],
  ["/", "Find a thread"],
  ["i o", "Inbox and overview"],
  ["n", "New run"],
  ["c 1 2 3", "Chat, timeline, state and the cut"],
  ["[ ]", "Older and newer checkpoint"],
  ["Ctrl Enter", "Send a form"],
  ["?", "This list"],
];

function Keys({ close }) {
  const row = ([keys, what]) => html`<dt>${keys.split(" ").map((key) => html`<kbd>${key}</kbd>`)}</dt><dd>${what}</dd>`;
  return html`<${Form} title="Keyboard" close=${close}><dl class="keys">${HELP.map(row)}</dl><//>`;
}

export const showKeys = () => open(Keys);

function move(selector, by) {
  const links = [...document.querySelectorAll(selector)];
  const next = links[links.findIndex((link) => link.hasAttribute("aria-current")) + by];
  next?.focus();
  next?.click();
}

const MOVES = {
  j: () => move(".threads a", 1),
  k: () => move(".threads a", -1),
  "[": () => move(".checkpoints a", 1),
  "]": () => move(".checkpoints a", -1),
  "?": showKeys,
};

function press(key) {
  const control = [...document.querySelectorAll("[data-shortcut]")].find((e) => e.dataset.shortcut === key);
  control?.focus();
  control?.click();
  return Boolean(control);
}

export function listenForKeys() {
  addEventListener("keydown", (event) => {
    const typing = event.target.closest?.("input, textarea, select") || document.querySelector("dialog[open]");
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    MOVES[event.key]?.();
    if (event.key in MOVES || press(event.key)) event.preventDefault();
  });
}
