// The list of threads, filtered by status, a page at a time.

import { read } from "./api.js";
import { h, Mounted, region, reveal, show } from "./dom.js";
import { className, nodes } from "./format.js";
import { startForm } from "./forms.js";
import { showKeys } from "./keys.js";
import { go, link, place } from "./place.js";
import { latest, poll } from "./poll.js";
import { html } from "./ui.js";
import { button, empty, icon, iconButton, look, oneStop, problem, since } from "./widgets.js";

const STATUSES = ["running", "queued", "sleeping", "paused", "failed", "crashed", "stopped", "done"];

function sidebar(server) {
  const element = h("aside", { id: "sidebar", "aria-label": "Threads" });
  let status = null, revealed;
  const pages = cursorPages(() => polling.now());
  const [filters, list, waiting] = [h("div.filters"), h("nav.threads", { "aria-label": "Threads" }), h("span.count")];
  const inbox = h("a.inbox-link", { href: "#", "data-shortcut": "i" }, icon("inbox"), "Inbox", waiting);
  const settle = oneStop(list);
  // In a narrow window the list is folded away, so that what was chosen from it has the screen.
  const unfold = (open) => (toggle.ariaExpanded = `${element.classList.toggle("open", open)}`);
  const toggle = h("button.button.quiet.toggle", { type: "button", "aria-expanded": "false", onclick: () => unfold() }, icon("list"), "Threads");
  element.addEventListener("click", (event) => event.target.closest("a") && unfold(false));
  element.addEventListener("submit", () => unfold(false));

  const draw = region(list, (page) => {
    if (page.error) return problem(page.error);
    const nothing = !page.threads.length && !page.next && empty(status ? `No ${status} threads` : "No threads yet");
    return [nothing, page.threads.map(row), pages.controls(page.next)];
  });

  function use(page) {
    draw(page, status, pages.cursor());
    waiting.textContent = page.waiting > 99 ? "99+" : page.waiting || "";
    moved();
  }

  function filter(chosen) {
    status = chosen;
    const chip = (name) =>
      button(name ?? "all", () => (filter(name), pages.reset()), { kind: "chip", "aria-pressed": `${name === status}` });
    show(filters, [null, ...STATUSES].map(chip));
  }

  function moved() {
    const here = link({ thread: place().thread });
    for (const a of element.querySelectorAll("a")) a.ariaCurrent = a.getAttribute("href") === here ? "page" : null;
    settle();
    const current = list.querySelector("[aria-current]");
    if (current?.dataset.key !== revealed) reveal(list, current);
    revealed = current?.dataset.key;
  }

  filter(null);
  show(element, masthead(server), h("div.places", null, inbox, toggle), finder(), filters, list, footer(server));
  const load = () => read("threads", { status, before: pages.cursor() });
  const polling = poll(latest(load, use, ({ message }) => draw({ error: { message } })));
  return { element, moved, stop: polling.stop };
}

/** Paging through a list that the server reads by cursor. */
export function cursorPages(reload) {
  const cursors = [];
  const step = (label, change, disabled) => button(label, () => (change(), reload()), { kind: "quiet", disabled });
  return {
    cursor: () => cursors.at(-1),
    reset: () => (cursors.splice(0), reload()),
    controls: (next) =>
      Boolean(next || cursors.length) &&
      h(
        "div.pager",
        null,
        h("span", null, `Page ${cursors.length + 1}`),
        step("Newer", () => cursors.pop(), !cursors.length),
        step("Older", () => cursors.at(-1) === next || cursors.push(next), !next),
      ),
  };
}

function row({ thread, status, updated, graph, next, error }) {
  const where = status !== "done" && nodes(next) && `at ${nodes(next)}`;
  return h(
    "a",
    { href: link({ thread }), "data-key": thread, "data-look": look(status) },
    icon(look(status)),
    h("strong", { title: thread }, thread),
    since(updated),
    h("small", null, [[status, where].filter(Boolean).join(" "), error && className(error), graph].filter(Boolean).join(" · ")),
  );
}

function masthead(server) {
  const start = button("New run", () => startForm(server), { kind: "primary", "data-shortcut": "n" });
  const readOnly = h("span.tag", { title: "Start retoma serve with a target to act on runs." }, "Read-only");
  const logo = h("img", { src: "static/icon.svg", alt: "" });
  return h("header", null, logo, h("b", null, "retoma"), server.graphs.length ? start : readOnly);
}

function finder() {
  const label = "Open a thread by its id";
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, "data-shortcut": "/" });
  function onsubmit(event) {
    event.preventDefault();
    if (input.value) go({ thread: input.value });
    input.value = "";
    document.getElementById("main").focus();
  }
  const onkeydown = (event) => event.key === "Escape" && input.blur();
  return h("form", { role: "search", onsubmit, onkeydown }, input);
}

function footer(server) {
  const graphs = server.graphs.map((graph) => graph.name).join(", ");
  return h(
    "footer",
    null,
    h("span", { title: graphs }, graphs ? `Serving ${graphs}` : "No graph is served"),
    iconButton("keys", "Keyboard shortcuts", showKeys),
    iconButton("theme", "Switch between light and dark", switchTheme),
  );
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("retoma.theme", (dataset.theme = dark ? "light" : "dark"));
}

export const Sidebar = ({ server }) => html`<${Mounted} make=${() => sidebar(server)} />`;
