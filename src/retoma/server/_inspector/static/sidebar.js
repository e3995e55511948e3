// The way to the views, and the list of threads, a page at a time.

import { read } from "./api.js";
import { Finder, queryOf } from "./finder.js";
import { className, moment, nodes } from "./format.js";
import { startForm } from "./forms.js";
import { showKeys } from "./keys.js";
import { notifyFailure } from "./notices.js";
import { Turner, useCursor } from "./paging.js";
import { Button, Empty, Icon, IconButton, Links, look, Problem, Since } from "./parts.js";
import { beside, go, link, place, usePlace } from "./place.js";
import { useRead } from "./poll.js";
import { html, reveal, useEffect, useRef, useState } from "./ui.js";

export function Sidebar({ server }) {
  const here = usePlace();
  const query = queryOf(here);
  const pages = useCursor(JSON.stringify(query));
  const { data, error } = useRead("threads", { ...query, before: pages.before }, { every: 2000 });
  // In a narrow window the list is folded away, so that what was chosen from it has the screen.
  const [isUnfolded, setUnfolded] = useState(false);

  /** The only thread that matches, or the one with this very id. Several others stay a list to choose from. */
  async function open(text) {
    const { threads } = await read("threads", queryOf({ ...place(), part: text }));
    if (threads.length > 1 && !threads.some(({ thread }) => thread === text)) return;
    go(beside({ thread: threads.length === 1 ? threads[0].thread : text, part: text }));
    setUnfolded(false);
  }

  const view = here.thread ? null : (here.view ?? "inbox");
  const current = (name) => (view === name ? "page" : null);
  return html`<aside id="sidebar" aria-label="Threads" class=${isUnfolded ? "open" : ""} onClick=${(event) => event.target.closest("a") && setUnfolded(false)}>
    <${Masthead} server=${server} />
    <div class="places">
      <a href=${link(beside({}))} data-shortcut="i" aria-current=${current("inbox")}>
        <${Icon} name="inbox" />Inbox<span class="count">${data?.waiting > 99 ? "99+" : data?.waiting || null}</span>
      </a>
      <a href=${link(beside({ view: "overview" }))} data-shortcut="o" aria-current=${current("overview")}><${Icon} name="chart" />Overview</a>
      <button type="button" class="button quiet toggle" aria-expanded=${isUnfolded} onClick=${() => setUnfolded(!isUnfolded)}><${Icon} name="list" />Threads</button>
    </div>
    <${Finder} server=${server} open=${(text) => open(text).catch(notifyFailure)} />
    <${List} page=${data} error=${error} pages=${pages} isFiltered=${Object.values(query).some(Boolean)} />
    <${Footer} server=${server} />
  </aside>`;
}

function List({ page, error, pages, isFiltered }) {
  const { thread: opened } = usePlace();
  const pane = useRef();
  useEffect(() => reveal(pane.current, pane.current.querySelector("[aria-current]")), [opened, Boolean(page)]);
  return html`<${Links} pane=${pane} class="threads" aria-label="Threads">
    ${error && html`<${Problem} error=${error} />`}
    ${page && !page.threads.length && !page.next && html`<${Empty} title=${isFiltered ? "No thread matches" : "No threads yet"} />`}
    ${page?.threads.map((row) => html`<${Row} key=${row.thread} ...${row} isOpen=${row.thread === opened} />`)}
    ${page?.searched_to && html`<p class="note">Searched back to ${moment(page.searched_to)}. Older goes on from there.</p>`}
    ${page && html`<${Turner} pages=${pages} next=${page.next} />`}
  <//>`;
}

function Row({ thread, status, updated, graph, next, error, isOpen }) {
  const where = status !== "done" && nodes(next) ? `${status} at ${nodes(next)}` : status;
  const facts = [where, error && className(error), graph].filter(Boolean).join(" · ");
  return html`<a href=${link(beside({ thread }))} data-look=${look(status)} aria-current=${isOpen ? "page" : null}>
    <${Icon} name=${look(status)} /><strong>${thread}</strong><small title=${facts}>${facts}</small><${Since} time=${updated} />
  </a>`;
}

const Masthead = ({ server }) =>
  html`<header>
    <img src="static/icon.svg" alt="" /><b>retoma</b>
    ${server.graphs.length
      ? html`<${Button} kind="primary" data-shortcut="n" onClick=${() => startForm(server)}>New run<//>`
      : html`<span class="tag" title="Start retoma serve with a target to act on runs.">Read-only</span>`}
  </header>`;

function Footer({ server }) {
  const graphs = server.graphs.map((graph) => graph.name).join(", ");
  return html`<footer>
    <span title=${graphs}>${graphs ? `Serving ${graphs}` : "No graph is served"}</span>
    <${IconButton} icon="keys" label="Keyboard shortcuts" onClick=${showKeys} />
    <${IconButton} icon="theme" label="Switch between light and dark" onClick=${switchTheme} />
  </footer>`;
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("retoma.theme", (dataset.theme = dark ? "light" : "dark"));
}
