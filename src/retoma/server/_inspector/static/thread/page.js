// One thread: its header, what needs attention, its graph and its tabs. They all follow one poll.

import { read } from "../api.js";
import { isActive } from "../format.js";
import { Button, Empty } from "../parts.js";
import { adjust, usePlace } from "../place.js";
import { useLoaded } from "../poll.js";
import { html } from "../ui.js";
import { Alerts } from "./alerts.js";
import { Chat } from "./chat.js";
import { Cut } from "./cut.js";
import { GraphPanel } from "./graph.js";
import { Header } from "./header.js";
import { State } from "./state.js";
import { Timeline } from "./timeline.js";

const TABS = [
  { name: "chat", label: "Chat", shortcut: "c", Panel: Chat },
  { name: "timeline", label: "Timeline", shortcut: "1", Panel: Timeline },
  { name: "state", label: "State", shortcut: "2", Panel: State },
  { name: "cut", label: "Cut on resume", shortcut: "3", Panel: Cut },
];

const pause = (thread) => (!thread || (isActive(thread.status) && thread.status !== "sleeping") ? 400 : 1000);

export function Thread({ id, server }) {
  const { graph, tab } = usePlace();
  const load = (last) => read("thread", { thread: id, graph, unless: last?.version });
  const { data: thread, error } = useLoaded(load, [id, graph], pause);
  if (error) return html`<${Empty} title=${error.status === 404 ? "No such thread" : "This thread cannot be read"}>${error.message}<//>`;
  if (!thread) return html`<p class="loading">Reading the journal…</p>`;
  const tabs = TABS.filter(({ name }) => name !== "chat" || thread.is_chat);
  const chosen = tabs.find(({ name }) => name === tab) ?? tabs[0];
  return html`<div class="thread">
    <${Header} thread=${thread} server=${server} />
    <${Alerts} thread=${thread} />
    <div class="split">
      <${GraphPanel} thread=${thread} />
      <section class="panels">
        <${Tabs} tabs=${tabs} chosen=${chosen} />
        <div class="tab-body" role="tabpanel"><${chosen.Panel} thread=${thread} server=${server} /></div>
      </section>
    </div>
  </div>`;
}

function Tabs({ tabs, chosen }) {
  function move(event) {
    const by = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!by) return;
    const next = [...event.currentTarget.children].at((tabs.indexOf(chosen) + by) % tabs.length);
    next.focus();
    next.click();
  }
  const one = (tab) =>
    html`<${Button} key=${tab.name} kind="tab" role="tab" data-shortcut=${tab.shortcut} aria-selected=${tab === chosen}
      tabindex=${tab === chosen ? 0 : -1} onClick=${() => adjust({ tab: tab.name, end: null })}>${tab.label}<//>`;
  return html`<div class="tabs" role="tablist" onKeyDown=${move}>${tabs.map(one)}</div>`;
}
