// The page: the list of threads, beside one thread or one of the views.

import { read } from "./api.js";
import { Dialogs } from "./dialog.js";
import { Inbox } from "./inbox.js";
import { listenForKeys } from "./keys.js";
import { Notices } from "./notices.js";
import { Overview } from "./overview.js";
import { Button, Empty, Problem } from "./parts.js";
import { usePlace } from "./place.js";
import { useLoaded, useRead } from "./poll.js";
import { Sidebar } from "./sidebar.js";
import { html, render, useEffect } from "./ui.js";

/** By the place's `view`. The first is shown when it names none. */
const VIEWS = [
  { name: "inbox", title: "Inbox", View: Inbox },
  { name: "overview", title: "Overview", View: Overview },
];

function Main({ server }) {
  const { thread, view } = usePlace();
  const { title, View } = VIEWS.find(({ name }) => name === view) ?? VIEWS[0];
  useEffect(() => void (document.title = `${thread ?? title} · retoma`), [thread, title]);
  // It brings the two large libraries, which the list need not wait for.
  const { data: page, error } = useLoaded(() => import("./thread/page.js"), []);
  // A long journal takes the server a while, so it begins on that while they load.
  useEffect(() => void (thread && !page && read("thread", { thread }).catch(() => {})), [thread]);
  return html`<main id="main" tabindex="-1" key=${JSON.stringify([thread, title])}>
    ${!thread && html`<${View} server=${server} />`}
    ${thread && page && html`<${page.Thread} id=${thread} server=${server} />`}
    ${thread && error && html`<${Problem} error=${error} />`}
  </main>`;
}

function App() {
  const { data: server, error } = useRead("server", {});
  return html`
    ${server && html`<${Sidebar} server=${server} /><${Main} server=${server} />`}
    ${error &&
    html`<${Empty} title="The inspector could not start">
      ${error.message} <${Button} kind="link" onClick=${() => location.reload()}>Try again<//>
    <//>`}
    <${Dialogs} />
    <${Notices} />
  `;
}

document.documentElement.dataset.theme = localStorage.getItem("retoma.theme") ?? "";
listenForKeys();
render(html`<${App} />`, document.getElementById("app"));
