"""How much memory a large state takes: what a fresh process gains over its size at the start."""

from __future__ import annotations

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from bench.graphs import Log, config, cycle, sqlite
from bench.trial import Figures, Trial

STEP_BYTES = 1_000_000
FIGURES = ("added in a run", "added by its history")


def allowed(trial: Trial) -> Figures:
    return dict.fromkeys(FIGURES, 4 * trial.size * STEP_BYTES)


def large_state(trial: Trial) -> Figures:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        return {figure: fresh.submit(_added, trial, figure == FIGURES[0]).result() for figure in FIGURES}


def _added(trial: Trial, runs: bool) -> int:
    def append(state: Log) -> dict[str, Any]:
        return {"n": state["n"] + 1, "items": [os.urandom(STEP_BYTES // 2).hex()]}

    with sqlite(trial) as saver:
        app = cycle(trial, Log, append, trial.size).compile(checkpointer=saver)
        before = _peak()
        if runs:
            assert len(app.invoke({"n": 0}, config())["items"]) == trial.size
        else:
            assert sum(1 for _ in app.get_state_history(config())) == trial.size + 2
        return _peak() - before


def _peak() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
