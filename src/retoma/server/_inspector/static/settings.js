// A run's config and context, which each request has to bring again.

import { read } from "./api.js";
import { dialog, editor, field } from "./dialog.js";
import { h } from "./dom.js";
import { blank, isRecord, parseTyped, pretty } from "./json.js";

export const lastSettings = ({ thread, graph }) => read("settings", { thread, graph });

/** A field for the settings, drafted from `known` and from the schema of the graph's context. */
export function settingsField(known, contextSchema) {
  const context = known.context ?? blank(contextSchema) ?? undefined;
  const input = editor(pretty({ config: { configurable: {} }, ...known, context }));
  function value() {
    const settings = parseTyped(input.value, "The text of the settings");
    if (isRecord(settings)) return settings;
    throw new Error('The settings are an object, such as {"context": {…}}.');
  }
  return { element: field("Settings", input, "As JSON: the run's config and context."), value };
}

export const missingNote = (missing) => missing.length > 0 && h("p", null, `This was not stored, so add it if the run needs it: ${missing.join(", ")}.`);

/** Call `send` with the thread's settings, asking for any that were not stored. False if the person gives up. */
export async function withSettings(thread, send) {
  const { settings, missing, partial, context } = await lastSettings(thread);
  if (!missing.length && !partial) return (await send(settings), true);
  const given = settingsField(settings, context);
  let sent = false;
  const form = dialog({
    title: "Check the settings",
    body: [missingNote(missing), partial && h("p", null, "Only the plain values of its config were stored."), given.element],
    action: "Continue",
    submit: async () => (await send(given.value()), (sent = true)),
  });
  return new Promise((resolve) => form.addEventListener("close", () => resolve(sent)));
}
