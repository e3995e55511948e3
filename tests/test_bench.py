"""The benchmark's workloads still run and its reports are right. Nothing here depends on speed."""

import importlib
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    importlib.import_module("bench.__main__")
    return importlib.import_module("bench")


def rows_of(bench, name, *rounds):
    timings = [{side: {"time": seconds} for side, seconds in taken.items()} for taken in rounds]
    return list(bench.running.compare(bench.catalog.WORKLOADS[name], timings))


@pytest.mark.skipif(sys.platform == "win32", reason="the benchmark reads its memory with `resource`")
def test_every_workload_runs_on_retoma_and_reports_what_its_targets_name(bench, tmp_path_factory):
    @cache  # several workloads make the same measurement, and some start a server for it
    def measure(measurement):
        return measurement(bench.trial.Trial("retoma", 4, tmp_path_factory.mktemp("bench")))

    for workload in bench.catalog.WORKLOADS.values():
        ours = workload.sides[0]
        if bench.running.missing(ours) or ours.hooked:
            continue
        figures = measure(ours.measurement)
        assert figures.keys() <= bench.trial.UNITS.keys(), workload.name
        assert all(value > 0 for value in figures.values()), workload.name
        assert all(side.at_least.keys() <= figures.keys() for side in workload.sides), workload.name


@pytest.mark.skipif(sys.platform == "win32", reason="the benchmark reads its memory with `resource`")
def test_the_agents_run_under_the_hook():
    program = """
from bench import catalog, one
for workload in catalog.WORKLOADS.values():
    if workload.sides[0].hooked:
        one.main(workload.name, workload.sides[0].name, "4")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, text=True, capture_output=True)
    assert (done.returncode, done.stdout.count('"time"')) == (0, 10), done.stderr


def test_a_server_is_measured_from_outside_pytest():
    command = [sys.executable, "-m", "bench.one", "serve_runs", "retoma", "4"]
    done = subprocess.run(command, cwd=ROOT, text=True, capture_output=True)
    assert (done.returncode, done.stdout.count('"time"')) == (0, 1), done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="the benchmark describes the machine with `sysconf`")
def test_the_command_prints_a_line_for_each_side():
    command = [sys.executable, "-m", "bench", "loop_memory", "--rounds", "1", "--scale", "0.01"]
    done = subprocess.run(command, cwd=ROOT, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    lines = [line for line in done.stdout.splitlines() if line.startswith("loop_memory")]
    sides = ["LangGraph", "Burr", "bare loop", "no checkpointer"]
    assert all(side in line for side, line in zip(sides, lines, strict=True))
    assert done.stdout.endswith("Targets hold only at full size.\n")


def test_a_ratio_is_the_median_of_the_rounds_own_ratios(bench):
    rounds = [{"retoma": ours, "LangGraph": theirs} for ours, theirs in [(1, 40), (2, 20), (4, 100)]]
    (row,) = rows_of(bench, "chain", *rounds)
    assert (row.base, row.value, row.ratio, row.missed) == (2, 40, 25, True)


@pytest.mark.parametrize(
    ("name", "seconds", "code"),
    [
        ("chain", {"retoma": 1, "LangGraph": 30}, 0),
        ("chain", {"retoma": 1, "LangGraph": 29}, 1),
        ("loop_sqlite", {"retoma": 1.4, "bare commit": 1}, 0),
        ("loop_sqlite", {"retoma": 1.6, "bare commit": 1}, 1),
        ("grow_sends", {"small": 1, "large": 1.1}, 0),
        ("grow_sends", {"small": 1, "large": 10}, 1),
    ],
)
def test_a_missed_target_is_named_and_fails_the_command(bench, monkeypatch, capsys, name, seconds, code):
    monkeypatch.setattr(bench.__main__, "_warm_up", lambda workloads: None)
    monkeypatch.setattr(bench.__main__, "run", lambda *_: rows_of(bench, name, seconds))
    monkeypatch.setattr(bench.report, "hardware", str)
    assert bench.__main__.main([name]) == code
    assert (f"Missed targets: {name}" in capsys.readouterr().out) == bool(code)


def test_a_peer_that_is_not_installed_is_named_and_its_target_is_not_called_met(bench):
    chain = bench.catalog.WORKLOADS["chain"]
    ours, theirs = chain.sides
    chain = chain._replace(sides=(ours, theirs._replace(needs=("absent.graph",))))
    (row,) = bench.running.run(chain, rounds=1, scale=0.01)
    assert "skipped" in bench.report.line(row)
    assert bench.__main__.verdict([chain], [row]).splitlines() == [
        "Skipped LangGraph: absent.graph is not installed.",
        "Some targets were not measured.",
    ]


@pytest.mark.parametrize("args", [["nothing"], ["--rounds", "0"], ["--scale", "0"], ["--write", "chain"]])
def test_bad_usage_is_refused(bench, args):
    with pytest.raises(SystemExit, match="2"):
        bench.__main__.main(args)


def test_writing_replaces_only_what_is_between_the_markers(bench, monkeypatch):
    report, page = bench.report, bench.__main__.PAGE.read_text("utf-8")
    monkeypatch.setattr(report, "hardware", str)
    rows = rows_of(bench, "loop_sqlite", {"retoma": 0.5, "LangGraph": 1, "DBOS": 2, "bare commit": 0.4})
    written = report.between_markers(page, report.markdown(rows, "performance.svg", "A verdict."))
    assert "| 500 ms | 1 s | 2× | ≥ 2.5×, missed |" in written
    assert "| DBOS | 500 ms | 2 s | 4× |" in written
    assert "| bare commit | 500 ms | 400 ms | 1.25× | ≤ 1.5× |" in written
    assert report.between_markers(written, "") == report.between_markers(page, "")
    with pytest.raises(ValueError, match="bench:begin"):
        report.between_markers("No markers.", "")
