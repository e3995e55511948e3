// Modal forms.

import { h, show } from "./dom.js";
import { button, problem } from "./widgets.js";

/** Open a form. If `submit` throws, the form stays open with what was typed, and says why. */
export function dialog({ title, body, action, submit, needed = false }) {
  const errors = h("div");
  const confirm = action && h("button.button.primary", { type: "submit" }, action);

  async function onsubmit(event) {
    event.preventDefault();
    if (confirm.ariaBusy) return;
    confirm.ariaBusy = "true"; // disabling it would drop the focus
    try {
      await submit();
      element.close();
    } catch (error) {
      show(errors, problem(error));
    }
    confirm.ariaBusy = null;
  }

  function onkeydown(event) {
    if (confirm && event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  }

  const footer = h("footer", null, !needed && button("Close", () => element.close()), confirm);
  const form = h("form", { onsubmit, onkeydown }, h("h2", null, title), body, errors, footer);
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, form);
  document.body.append(element);
  element.showModal();
  return element;
}

export function field(label, control, hint) {
  return h("div.field", null, h("label", null, h("span", null, label), control), hint && h("small", null, hint));
}

export const folded = (label, ...content) => h("details.folded", null, h("summary", null, label), content);

export function editor(text) {
  const area = h("textarea", { rows: 6, spellcheck: "false" });
  area.value = text;
  area.setSelectionRange(0, 0);
  return area;
}

export const choice = (names) => h("select", null, names.map((name) => h("option", { value: name }, name)));
