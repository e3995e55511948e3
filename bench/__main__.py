"""Time retoma against its peers, the floors, and itself at ten times the size. Exits 1 on a missed target."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from bench import report
from bench.catalog import WORKLOADS, Side, Workload
from bench.running import ROOT, MeasurementError, Row, measure, missing, run

PAGE = ROOT / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")


def main(args: Sequence[str] | None = None) -> int:
    options = _parse(args)
    chosen = [WORKLOADS[name] for name in options.workloads or WORKLOADS]
    print(report.hardware())
    _warm_up(chosen)
    rows: list[Row] = []
    for workload in chosen:
        for row in run(workload, options.rounds or workload.rounds, options.scale):
            print(report.line(row), flush=True)
            rows.append(row)
    summary = verdict(chosen, rows, judged=options.scale == 1)
    print(summary)
    if options.write:
        _write(rows, summary)
    return int(options.scale == 1 and any(row.missed for row in rows))


def verdict(workloads: Sequence[Workload], rows: Sequence[Row], *, judged: bool = True) -> str:
    absent = [(workload, side) for workload in workloads for side in workload.sides if missing(side)]
    lines = sorted({_skipped(workload, side) for workload, side in absent})
    if not judged:
        lines.append("Targets hold only at full size.")
    elif missed := [f"{r.workload.name} ({r.figure}, {r.side.name})" for r in rows if r.missed]:
        lines.append(f"Missed targets: {', '.join(missed)}.")
    elif any(side.at_least or side.at_most for _, side in absent):
        lines.append("Some targets were not measured.")
    else:
        lines.append("All targets met.")
    return "\n".join(lines)


def _skipped(workload: Workload, side: Side) -> str:
    if module := missing(workload.sides[0]):
        return f"Skipped {workload.name}: {module} is not installed."
    return f"Skipped {side.name}: {missing(side)} is not installed."


def _parse(args: Sequence[str] | None) -> argparse.Namespace:
    listing = "\n".join(f"  {name:18}{workload.about}" for name, workload in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog=f"workloads:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="all of them, unless named")
    parser.add_argument("--rounds", type=int, metavar="N", help="in place of each workload's own number")
    parser.add_argument("--scale", type=float, default=1, help="multiply every size, and enforce no target")
    parser.add_argument("--write", action="store_true", help="put the results in docs/performance.md")
    options = parser.parse_args(args)
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]!r}. Choose from {', '.join(WORKLOADS)}")
    if (options.rounds is not None and options.rounds < 1) or not 0 < options.scale <= 100:
        parser.error("--rounds must be at least 1, and --scale above 0 and at most 100")
    if options.write and (options.workloads or options.scale != 1):
        parser.error("--write replaces every table, so it takes no workload and no --scale")
    if options.write and not (find_spec("matplotlib") and find_spec("langgraph")):
        parser.error("--write needs LangGraph and matplotlib: pip install -e '.[bench]'")
    return options


def _warm_up(workloads: Sequence[Workload]) -> None:
    """Leave retoma and its peers with compiled bytecode, and their files in the system's cache."""
    names = {side.name for workload in workloads for side in workload.sides}
    workload = WORKLOADS["loop_sqlite"]
    for side in workload.sides:
        if side.name in names and not missing(side):
            measure(workload, side, scale=0)


def _write(rows: Sequence[Row], summary: str) -> None:
    from bench.chart import draw

    page = report.between_markers(PAGE.read_text("utf-8"), report.markdown(rows, CHART.name, summary))
    PAGE.write_text(page, "utf-8")
    draw(rows, CHART)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MeasurementError as error:
        sys.exit(str(error))
