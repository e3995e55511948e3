// A run's config and context, which each request has to bring again.

import { read } from "./api.js";
import { Editor, Form, open, useDraft } from "./dialog.js";
import { blank, isRecord, parseExact, parseTyped, pretty } from "./json.js";
import { html } from "./ui.js";

export const lastSettings = ({ thread, graph }) => read("settings", { thread, graph }, parseExact);

/** From what is `known`, and from the schema of the graph's context. */
export const draftSettings = (known, contextSchema) =>
  pretty({ config: { configurable: {} }, ...known, context: known.context ?? blank(contextSchema) ?? undefined });

export function parseSettings(text) {
  const settings = parseTyped(text, "The text of the settings");
  if (isRecord(settings)) return settings;
  throw new Error('The settings are an object, such as {"context": {…}}.');
}

export const Settings = ({ missing, ...rest }) => html`
  ${missing.length > 0 && html`<p>This was not stored, so add it if the run needs it: ${missing.join(", ")}.</p>`}
  <${Editor} label="Settings" hint="As JSON: the run's config and context." ...${rest} />
`;

function SettingsForm({ thread, last: { settings, missing, partial, context }, send, close }) {
  const draft = useDraft(`settings ${thread.thread}`, { text: draftSettings(settings, context) });
  const submit = () => send(parseSettings(draft.values.text));
  return html`<${Form} title="Check the settings" action="Continue" draft=${draft} submit=${submit} close=${close}>
    ${partial && html`<p>Only the plain values of its config were stored.</p>`}
    <${Settings} missing=${missing} ...${draft.bind("text")} />
  <//>`;
}

export const isComplete = ({ missing, partial }) => !missing.length && !partial;

/** Call `send` with the thread's settings, asking for any that were not stored. False if the person gives up. */
export async function withSettings(thread, send) {
  const last = await lastSettings(thread);
  if (!isComplete(last)) return open(SettingsForm, { thread, last, send });
  await send(last.settings);
  return true;
}
