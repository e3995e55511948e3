// A thread's name and status, what it has spent, and its buttons.

import { Controls } from "../controls.js";
import { count, dollars, duration, moment, number } from "../format.js";
import { Badge } from "../parts.js";
import { html } from "../ui.js";
import { useAge } from "./clock.js";

/** By a budget's names: how to word an amount, and how to word it before "of its limit". */
const AMOUNTS = {
  steps: [(n) => count(n, "step"), number],
  seconds: [duration, duration],
  model_calls: [(n) => count(n, "model call"), number],
  tokens: [(n) => count(n, "token"), number],
  usd: [dollars, dollars],
};

/** The amounts that are not zero. */
export const Spent = ({ spent, names = Object.keys(AMOUNTS) }) =>
  names.map((name) => spent[name] > 0 && html`<span>${AMOUNTS[name][0](spent[name])}</span>`);

export const Header = ({ thread, server }) =>
  html`<header>
    <div class="titles">
      <div class="title"><h1>${thread.thread}</h1><${Badge} status=${thread.status} /></div>
      <${Facts} thread=${thread} />
    </div>
    <${Controls} thread=${thread} server=${server} />
  </header>`;

function Facts({ thread }) {
  const age = useAge(thread, thread.is_at_work);
  const [latest, inAll] = [thread.spent, thread.spent_in_all].map((spent) => ({ ...spent, seconds: spent.seconds + age }));
  const limits = Object.entries(AMOUNTS).filter(([name]) => thread.budget?.[name] != null);
  const used = ([name, [whole, bare]]) => html`<span>${bare(latest[name])} of ${whole(thread.budget[name])}</span>`;
  return html`
    <p class="facts" title="Spent by the whole thread">
      ${thread.graph && html`<span>${thread.graph}</span>`}
      <${Spent} spent=${inAll} />
      <span>${moment(thread.updated)}</span>
    </p>
    ${limits.length > 0 && html`<p class="facts"><span>Budget of the latest input</span>${limits.map(used)}</p>`}
  `;
}
