// The page: the list of threads, beside the inbox or one thread.

import { read } from "./api.js";
import { show } from "./dom.js";
import { inboxView } from "./inbox.js";
import { listenForKeys } from "./keys.js";
import { place } from "./place.js";
import { sidebar } from "./sidebar.js";
import { threadView } from "./thread.js";
import { button, empty } from "./widgets.js";

const main = document.getElementById("main");

function start(server) {
  const list = sidebar(document.getElementById("sidebar"), server);
  let view, shown;
  function route() {
    const { thread = null } = place();
    if (thread === shown) {
      view.moved?.();
    } else {
      view?.stop();
      view = thread === null ? inboxView(server) : threadView(thread, server);
      shown = thread;
      document.title = `${thread ?? "Inbox"} · retoma`;
      show(main, view.element);
      main.scrollTop = 0;
    }
    list.moved();
  }
  addEventListener("hashchange", route);
  listenForKeys();
  route();
}

document.documentElement.dataset.theme = localStorage.getItem("retoma.theme") ?? "";
read("server").then(start, (error) =>
  show(main, empty("The inspector could not start", error.message, button("Try again", () => location.reload()))),
);
