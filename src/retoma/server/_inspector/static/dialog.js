// Modal forms, and the drafts that keep what was typed when one closes without being sent.

import { Button, Problem } from "./parts.js";
import { html, shared, useLayoutEffect, useRef, useState } from "./ui.js";

const opened = shared([]);
// Not in the browser's storage, because settings may hold secrets.
const drafts = new Map();
let count = 0;

/** Show a component that draws a `Form` and passes it `close`. Resolves to whether the form was sent. */
export function open(Component, props = {}) {
  return new Promise((resolve) => {
    const key = count++;
    function close(wasSent) {
      opened.set(opened.get().filter((form) => form.key !== key));
      resolve(wasSent);
    }
    opened.set([...opened.get(), html`<${Component} key=${key} ...${props} close=${close} />`]);
  });
}

export const Dialogs = () => opened.use();

/** Typed values that outlive their form. `bind(name)` gives the props of an input for one of them. */
export function useDraft(id, initial) {
  const [, redraw] = useState();
  const values = { ...initial, ...drafts.get(id) };
  function set(changes) {
    drafts.set(id, { ...drafts.get(id), ...changes });
    redraw({});
  }
  function bind(name) {
    if (typeof values[name] === "boolean") return { type: "checkbox", checked: values[name], onChange: (event) => set({ [name]: event.target.checked }) };
    return { value: values[name], onInput: (event) => set({ [name]: event.target.value }) };
  }
  return { values, set, bind, forget: () => drafts.delete(id) };
}

/** Runs `submit` once at a time, and keeps its error. One that gives false was called off. */
export function useSubmit(submit, then = () => {}) {
  const [{ isBusy, error }, setState] = useState({});
  const running = useRef(false);
  async function onSubmit(event, ...rest) {
    event.preventDefault();
    if (running.current || event.detail > 1) return; // the second click of a double click
    running.current = true;
    setState({ isBusy: true });
    try {
      if ((await submit(...rest)) !== false) then();
      setState({});
    } catch (error) {
      setState({ error });
    }
    running.current = false;
  }
  return { onSubmit, isBusy, error };
}

/** If `submit` throws, the form stays open and says why. If it succeeds, its `draft` is forgotten. */
export function Form({ title, action, submit, close, draft, isNeeded = false, children }) {
  const dialog = useRef();
  useLayoutEffect(() => dialog.current.showModal(), []);
  const { onSubmit, isBusy, error } = useSubmit(submit, () => (draft?.forget(), dialog.current?.close("sent")));
  const onKeyDown = (event) => action && event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.currentTarget.requestSubmit();
  return html`<dialog ref=${dialog} aria-label=${title} onClose=${(event) => close(event.target.returnValue === "sent")}>
    <form onSubmit=${onSubmit} onKeyDown=${onKeyDown}>
      <h2>${title}</h2>
      ${children}
      ${error && html`<${Problem} error=${error} />`}
      <footer>
        ${!isNeeded && html`<${Button} onClick=${() => dialog.current.close()}>Close<//>`}
        ${action && html`<button class="button primary" aria-busy=${isBusy}>${action}</button>`}
      </footer>
    </form>
  </dialog>`;
}

export const Field = ({ label, hint, children }) =>
  html`<div class="field"><label><span>${label}</span>${children}</label>${hint && html`<small>${hint}</small>`}</div>`;

export const Editor = ({ label, hint, ...rest }) =>
  html`<${Field} label=${label} hint=${hint}><textarea rows="6" aria-label=${label} spellcheck=${false} ...${rest} /><//>`;

/** `options` are names, or [value, text]. */
export function Choice({ label, hint, options, ...rest }) {
  const option = ([value, text = value]) => html`<option value=${value}>${text}</option>`;
  return html`<${Field} label=${label} hint=${hint}><select aria-label=${label} ...${rest}>${options.map((one) => option([one].flat()))}</select><//>`;
}

export const Check = ({ label, ...rest }) => html`<label class="check"><input ...${rest} />${label}</label>`;
export const Warning = ({ children }) => html`<p class="warning" data-look="waiting">${children}</p>`;
