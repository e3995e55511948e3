"""Results as text: lines for the terminal, and tables for docs/performance.md."""

from __future__ import annotations

import os
import platform
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from bench import postgres
from bench.catalog import ALLOWED, ENCRYPTED, FLOORS, LANGGRAPH, LARGE
from bench.running import Row, missing
from bench.trial import UNITS

BEGIN, END = "<!-- bench:begin -->", "<!-- bench:end -->"
_SCALES = {
    "s": ((1, " s"), (1e-3, " ms"), (1e-6, " µs")),
    "B": ((1e9, " GB"), (1e6, " MB"), (1e3, " kB"), (1, " B")),
    "": ((1, ""),),
}
_PACKAGES = (
    "retoma",
    "langgraph",
    "langgraph-checkpoint-sqlite",
    "langgraph-checkpoint-postgres",
    "langchain-core",
    "apache-burr",
    "dbos",
)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def amount(value: float, figure: str) -> str:
    scales = _SCALES[UNITS[figure]]
    size, unit = next((scale for scale in scales if value >= scale[0]), scales[-1])
    return number(value / size) + unit


def line(row: Row) -> str:
    base, value, ratio, target = _cells(row)
    sides = f"{row.workload.sides[0].name:6} {base:>9}  {row.side.name:>11} {value:>9}"
    return f"{row.workload.name:16}{row.figure:23}{sides}  {ratio:>7}  {target}".rstrip()


def _cells(row: Row) -> tuple[str, str, str, str]:
    base = amount(row.base, row.figure)
    if row.value is None or row.ratio is None:
        return base, "skipped" if missing(row.side) else "–", "", ""
    ratio, least, most = row.ratio, row.side.at_least.get(row.figure), row.side.at_most.get(row.figure)
    if row.side.name in FLOORS:  # nothing beats a floor, so say how many times it retoma takes
        ratio, least, most = 1 / ratio, None, least and 1 / least
    target = f"≥ {least:g}×" if least else f"≤ {most:.3g}×" if most else ""
    return base, amount(row.value, row.figure), f"{number(ratio)}×", target + ", missed" * row.missed


def hardware() -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        facts = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(fact for fact in facts if fact.startswith("model name")).partition(":")[2].strip()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    machine = f"{processor}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}"
    return f"{machine}, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"


def _versions() -> str:
    found = []
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    if server := postgres.version():
        found.append(f"PostgreSQL {server}")
    return ", ".join(found)


def _table(head: str, rows: Iterable[Sequence[str]]) -> str:
    names = head.split(", ")
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (names, ["---"] * len(names), *rows))


def _described(rows: Sequence[Row]) -> Iterable[tuple[str, ...]]:
    previous = None
    for row in rows:
        workload = row.workload
        title = "" if workload is previous else f"`{workload.name}`: {workload.about}"
        yield title, row.figure, *_cells(row)
        previous = workload


def markdown(rows: Sequence[Row], chart: str, verdict: str) -> str:
    versus = [row for row in rows if row.side.name == LANGGRAPH]
    growth = [row for row in rows if row.side.name == LARGE]
    floors = [row for row in rows if row.side.name in FLOORS]
    limits = [row for row in rows if row.workload.sides[0].name == ALLOWED]
    sealed = [row for row in rows if row.side.name == ENCRYPTED]
    peers = [row for row in rows if row not in versus + growth + floors + limits + sealed]
    parts = (
        f"Measured with `make bench` on {hardware()}; {_versions()}.",
        verdict.replace("\n", " "),
        f"![LangGraph's cost divided by retoma's, for each workload]({chart})",
        "### Against LangGraph",
        _table("Workload, Figure, retoma, LangGraph, LangGraph ÷ retoma, Target", _described(versus)),
        "### Against Burr and DBOS",
        _table(
            "Workload, Peer, retoma, The peer, Peer ÷ retoma, Target",
            ((f"`{row.workload.name}`", row.side.name, *_cells(row)) for row in peers),
        ),
        "### Against the floors",
        _table(
            "Workload, Figure, Floor, retoma, The floor, retoma ÷ floor, Target",
            ((f"`{row.workload.name}`", row.figure, row.side.name, *_cells(row)) for row in floors),
        ),
        "### At ten times the size",
        "Time, CPU time, disk and peak memory are for one step, turn, Send or thread. The rest are totals.",
        _table("Workload, Figure, Small, Large, Large ÷ small, Target", _described(growth)),
        "### Against a stated limit",
        _table("Workload, Figure, Allowed, retoma, retoma ÷ allowed, Target", _described(limits)),
        "### With an encryption key",
        _table("Workload, Figure, Clear, Encrypted, Encrypted ÷ clear, Target", _described(sealed)),
    )
    return "\n\n".join(parts)


def between_markers(page: str, results: str) -> str:
    before, begin, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise ValueError(f"The page needs the line {BEGIN} and, after it, {END}.")
    return f"{before}{BEGIN}\n{results}\n{END}{after}"
