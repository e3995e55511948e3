// The state at any checkpoint, and how it differs from the one before.

import { read } from "../api.js";
import { count, keyName, moment, nodes, number } from "../format.js";
import { forkForm } from "../forms.js";
import { notifyFailure } from "../notices.js";
import { Button, Empty, Links, Pager, Problem } from "../parts.js";
import { adjust, link, usePlace } from "../place.js";
import { useRead } from "../poll.js";
import { Entry } from "../tree.js";
import { html, reveal, useLayoutEffect, useRef, useState } from "../ui.js";
import { Change } from "./change.js";

const SOURCES = { input: "input", update: "edit", fork: "fork", migration: "migration" };
const cause = (checkpoint) => SOURCES[checkpoint.source] ?? nodes(checkpoint.ran);

export function State({ thread }) {
  const { checkpoint, key, end } = usePlace();
  const [most, setMost] = useState();
  const asked = { thread: thread.thread, checkpoint, key };
  const { data: page } = useRead("checkpoints", { ...asked, end }, { version: thread.version });
  const { data: found, error } = useRead("state", { ...asked, most }, { version: thread.version });
  return html`<div class="state">
    <div class="history">
      <${Finders} thread=${thread.thread} keys=${page?.keys ?? []} />
      ${page && html`<${Checkpoints} page=${page} chosen=${found?.checkpoint} />`}
    </div>
    <div class="scroll checkpoint">
      ${error && html`<${Problem} error=${error} />`}
      ${found && !found.checkpoint && html`<${Empty} title=${key ? `No checkpoint changed ${key}` : "No checkpoint yet"} />`}
      ${found?.checkpoint && html`<${Checkpoint} thread=${thread} found=${found} showChanges=${setMost} />`}
    </div>
  </div>`;
}

function Finders({ thread, keys }) {
  const { key = "" } = usePlace();
  const open = (checkpoint) => adjust({ checkpoint, end: null });
  function goToStep(event) {
    event.preventDefault();
    read("step", { thread, step: event.target.elements.step.valueAsNumber }).then(({ checkpoint }) => open(checkpoint), notifyFailure);
  }
  return html`<form onSubmit=${goToStep}>
    <input name="step" type="number" min="-1" required placeholder="Go to step" aria-label="Go to step" />
    <${Button} kind="quiet" onClick=${() => open(null)}>Latest<//>
    <select aria-label="Changed key" value=${key} onChange=${(event) => adjust({ key: event.target.value, checkpoint: null, end: null })}>
      <option value="">Changes to any key</option>
      ${keys.map((name) => html`<option value=${name}>${keyName(name)}</option>`)}
    </select>
  </form>`;
}

function Checkpoints({ page, chosen }) {
  const [here, pane] = [usePlace(), useRef()];
  useLayoutEffect(() => void reveal(pane.current, pane.current.querySelector("[aria-current]")), [here.checkpoint && chosen, here.checkpoint && page.end]);
  function one(found, index) {
    // The list stays where it is, unless the choice is at its edge. Then the server puts that in the middle.
    const isAtEdge = index === 0 || index === page.checkpoints.length - 1;
    const href = link({ ...here, checkpoint: found.checkpoint, end: isAtEdge || page.total <= page.size ? null : page.end });
    const keys = found.keys.map(keyName).join(", ");
    return html`<a key=${found.checkpoint} href=${href} class=${found.subgraph && "inner"} aria-current=${found.checkpoint === chosen ? "step" : null}>
      <span class="step">${found.step}</span>
      <span>${found.subgraph && html`<span class="dim">${found.subgraph} › </span>`}${cause(found)}</span>
      ${keys && html`<code title="Changed: ${keys}">${keys}</code>`}
    </a>`;
  }
  return html`
    <${Links} pane=${pane} class="checkpoints" aria-label="Checkpoints">${page.checkpoints.map(one)}<//>
    <${Pager} page=${page} turn=${(end) => adjust({ end: end ?? (here.checkpoint && page.total) })} />
  `;
}

function Checkpoint({ thread, found, showChanges }) {
  const { key } = usePlace();
  const at = { thread: thread.thread, checkpoint: found.checkpoint };
  const facts = [cause(found) && `After ${cause(found)}`, nodes(found.next) && `Next: ${nodes(found.next)}`, moment(found.time)];
  const left = found.changed - found.changes.length;
  const change = (change, index) =>
    change.bytes
      ? html`<${LargeChange} key="${found.checkpoint} ${key} ${index}" change=${change} asked=${{ ...at, key, number: index }} />`
      : html`<${Change} key="${change.path} ${change.change} ${index}" change=${change} />`;
  const value = (value) =>
    value.bytes
      ? html`<${LargeValue} key=${value.key} value=${value} at=${at} />`
      : html`<${Entry} key=${value.key} name=${keyName(value.key)} value=${value.value} />`;
  return html`
    <header>
      <div>
        <h2 title=${found.checkpoint}>Step ${found.step}${found.subgraph && ` of ${found.subgraph}`}</h2>
        <p class="facts">${facts.map((fact) => fact && html`<span>${fact}</span>`)}</p>
      </div>
      ${thread.served && html`<${Button} onClick=${() => forkForm(thread, found)}>Fork from here…<//>`}
    </header>
    <h3>Changes ${key && `to ${keyName(key)} `}from the step before</h3>
    <div>${found.changes.map(change)}</div>
    ${!found.changed && html`<p class="note">${found.compared ? "None." : "No earlier checkpoint is kept."}</p>`}
    ${left > 0 && html`<${Button} kind="link" onClick=${() => showChanges(4 * found.changes.length)}>Show more (${count(left, "change")} left)<//>`}
    <h3>State</h3>
    ${found.values.length ? html`<div class="tree">${found.values.map(value)}</div>` : html`<p class="note">Empty.</p>`}
  `;
}

const Load = ({ bytes, onClick }) => html`<${Button} kind="link" onClick=${onClick}>Load ${number(Math.round(bytes / 1000))} KB<//>`;

/** What is large is fetched only when it is asked for. */
function LargeChange({ change, asked }) {
  const [whole, setWhole] = useState();
  const load = () => read("change", asked).then(setWhole, notifyFailure);
  return html`<${Change} change=${whole ?? change}>${!whole && html`<${Load} bytes=${change.bytes} onClick=${load} />`}<//>`;
}

function LargeValue({ value: { key, bytes }, at }) {
  const [isWanted, want] = useState(false);
  if (isWanted) return html`<${LoadedValue} name=${key} at=${at} />`;
  return html`<div class="leaf"><span class="key">${keyName(key)}</span><${Load} bytes=${bytes} onClick=${() => want(true)} /></div>`;
}

function LoadedValue({ name, at }) {
  const { data, error } = useRead("value", { ...at, key: name });
  return error ? html`<${Problem} error=${error} />` : data && html`<${Entry} name=${keyName(name)} value=${data.value} opened />`;
}
