// The filters of the list of threads. They live in the address, and are the parameters of its route.

import { Choice, Field } from "./dialog.js";
import { Button, IconButton } from "./parts.js";
import { adjust, usePlace } from "./place.js";
import { html, useEffect, useState } from "./ui.js";

const STATUSES = ["running", "queued", "sleeping", "paused", "failed", "crashed", "stopped", "done"];
const FOLDED = ["of", "meta", "since", "until"];
const TYPING_MS = 200;

const milliseconds = (time) => Date.parse(time) || undefined;

export function queryOf({ status, part, of, meta, since, until }) {
  const entries = meta?.split(/,(?=[^,=]*=)/).filter((entry) => entry.trim());
  return { status, part: part?.trim() || undefined, of, meta: entries, since: milliseconds(since), until: milliseconds(until) };
}

/** `open` is called with the text of the search box, on Enter. */
export function Finder({ server, open }) {
  const here = usePlace();
  const isSet = FOLDED.some((name) => here[name]);
  const [isOpen, setOpen] = useState(isSet);
  const graphs = new Set([...server.graphs.map(({ name }) => name), here.of].filter(Boolean));
  function onKeyDown({ key, target }) {
    if (key === "Escape") target.blur();
    if (key === "Enter" && target.value.trim()) open(target.value.trim());
  }
  const clear = () => adjust(Object.fromEntries(FOLDED.map((name) => [name, null])));
  const chip = (status) =>
    html`<${Button} kind="chip" aria-pressed=${status === here.status} onClick=${() => adjust({ status })}>${status ?? "all"}<//>`;
  return html`
    <form role="search" onSubmit=${(event) => event.preventDefault()}>
      <${Typed} name="part" type="search" placeholder="Find by part of an id" aria-label="Find by part of an id" data-shortcut="/" onKeyDown=${onKeyDown} />
      <${IconButton} icon="filter" label="More filters" aria-expanded=${isOpen} class=${`button quiet ${isSet ? "is-set" : ""}`} onClick=${() => setOpen(!isOpen)} />
      ${isOpen &&
      html`<div class="fields">
        ${server.graphs.length
          ? html`<${Choice} label="Of graph" options=${[["", "Any"], ...graphs]} value=${here.of ?? ""} onInput=${(event) => adjust({ of: event.target.value })} />`
          : html`<${Field} label="Of graph"><${Typed} name="of" /><//>`}
        <${Field} label="Metadata"><${Typed} name="meta" placeholder="team=sales, user.id=7" /><//>
        <${Time} name="since" label="Updated from" />
        <${Time} name="until" label="Updated before" />
        ${isSet && html`<${Button} kind="link" onClick=${clear}>Clear these<//>`}
      </div>`}
    </form>
    <div class="filters">${[undefined, ...STATUSES].map(chip)}</div>
  `;
}

/** Its text goes to the address when typing pauses. */
function Typed({ name, ...rest }) {
  const stored = usePlace()[name] ?? "";
  const [typed, setTyped] = useState(null);
  useEffect(() => {
    if (typed === stored) setTyped(null);
    if (typed === null || typed === stored) return;
    const timer = setTimeout(() => adjust({ [name]: typed }, { replace: true }), TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed, stored]);
  return html`<input spellcheck=${false} value=${typed ?? stored} onInput=${(event) => setTyped(event.target.value)} ...${rest} />`;
}

/** The address has it in UTC, so that it means the same to whoever it is shared with. */
function Time({ name, label }) {
  const time = milliseconds(usePlace()[name]);
  const local = time ? new Date(time - new Date(time).getTimezoneOffset() * 60000).toISOString().slice(0, 16) : "";
  const onChange = ({ target: { value } }) => adjust({ [name]: value && new Date(value).toISOString() }, { replace: true });
  return html`<${Field} label=${label}><input type="datetime-local" max="9999-12-31T23:59" value=${local} onChange=${onChange} /><//>`;
}
