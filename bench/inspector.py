"""Time the inspector in Chromium, on a SQLite file with many threads and one long run.

python -m bench.inspector [--threads 100000] [--steps 10000]

It needs the `dev` extra, and `chromium` on PATH. It prints the table of docs/inspector.md.
"""

from __future__ import annotations

import argparse
import asyncio
import operator
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, TypedDict

from playwright.sync_api import Page, sync_playwright

from bench.report import hardware
from retoma import END, START, StateGraph, interrupt, open_checkpointer

_AT_ONCE = 500  # threads that are written together, so that they share commits
_REQUESTS = 9
_QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


class State(TypedDict):
    n: int
    log: Annotated[list[str], operator.add]


async def work(state: State) -> dict[str, Any]:
    return {"log": [interrupt("Send it?") if state["n"] % 10 == 0 else "sent"]}


def count(state: State) -> dict[str, Any]:
    return {"n": state["n"] + 1, "log": [f"This is line {state['n']}."]}


async def fill(db: Path, threads: int, steps: int) -> None:
    with open_checkpointer(db) as saver:
        short = StateGraph(State).add_node(work).add_edge(START, "work").compile(saver)
        for first in range(0, threads, _AT_ONCE):
            numbers = range(first, min(threads, first + _AT_ONCE))
            await asyncio.gather(*(short.ainvoke({"n": n}, _on(f"thread-{n}")) for n in numbers))
        long = StateGraph(State).add_node(count).add_edge(START, "count")
        long.add_conditional_edges("count", lambda state: "count" if state["n"] < steps else END)
        long.compile(saver).invoke({"n": 0}, {**_on("long"), "recursion_limit": steps + 1})


def _on(thread: str) -> dict[str, Any]:
    return {"configurable": {"thread_id": thread}}


def rows(page: Page, server: Any, steps: int) -> Iterator[tuple[str, float | None, float | None]]:
    def shown(act: Callable[[], object], *selectors: str, text: str = "") -> float:
        found = "([all, text]) => all.every((one) => document.querySelector(one)?.textContent.includes(text))"
        start = time.perf_counter()
        act()
        page.wait_for_function(found, arg=[selectors, text])
        return time.perf_counter() - start

    def click(selector: str, text: str) -> Callable[[], None]:
        return lambda: page.locator(selector).get_by_text(text, exact=True).dispatch_event("click")

    def get(route: str, **query: Any) -> Any:
        response = server.http.get(f"/inspector/{route}", params={"thread": "long", **query})
        return response.raise_for_status()

    def request(route: str, **query: Any) -> float:
        return statistics.median(get(route, **query).elapsed.total_seconds() for _ in range(_REQUESTS))

    load = shown(lambda: page.goto(server.url, wait_until="commit"), ".threads a", ".card")
    yield "First load, with the threads and the inbox", load, None
    turn = shown(click(".threads", "Older"), ".threads .pager", text="Page 2")
    yield "Another page of threads", turn, request("threads", before=get("threads").json()["next"])
    opening = shown(lambda: page.goto(f"{server.url}/#thread=long"), ".timeline tbody", ".node")
    yield "Open the long run for the first time", opening, None
    yield "Read it again", None, request("thread")
    yield "Poll it, with nothing new", None, request("thread", unless=get("thread").json()["version"])
    end = get("timeline").json()["start"]
    turn = shown(click(".timeline", "Older"), ".timeline .pager", text=f"–{end:,} of")
    yield "Another page of its timeline", turn, request("timeline", end=end)
    yield "Its latest state, with the changes", shown(click(".tabs", "State"), ".change"), request("state")
    finder, middle = page.get_by_label("Go to step"), steps // 2
    finder.fill(str(middle))
    jump = shown(lambda: finder.press("Enter"), ".checkpoint h2", text=f"Step {middle}")
    yield f"Go to step {middle:,}", jump, None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=10_000)
    options = parser.parse_args()
    if options.threads < 100 or options.steps < 200:
        parser.error("There is no second page with fewer than 100 threads and 200 steps.")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        parser.error("This needs chromium on PATH.")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(Path(folder, "runs.db"), options.threads, options.steps))
        print(f"{hardware()}, load {os.getloadavg()[0]:.1f}")
        print(f"{options.threads:,} threads, and a run of {options.steps:,} steps\n")
        print("| Action | In the page | Request |\n|---|---|---|")
        with import_module("tests.support.serving").Server(folder) as server, sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=chromium, args=_QUIET).new_page()
            for action, in_page, request in rows(page, server, options.steps):
                cells = in_page and f"{in_page:.2f} s", request and f"{request * 1000:.0f} ms"
                print(f"| {action} |" + "".join(f" {cell} |" if cell else " |" for cell in cells))


if __name__ == "__main__":
    main()
