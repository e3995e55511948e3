"""Run a workload's sides in turn, and reduce their rounds to medians and ratios."""

from __future__ import annotations

import json
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench.catalog import Side, Workload
from bench.trial import Figures

ROOT = Path(__file__).parent.parent
# No traces leave the machine, bytecode is cached, and the checks of results stay on.
_ENVIRONMENT = {"LANGSMITH_TRACING": "false", "PYTHONDONTWRITEBYTECODE": "", "PYTHONOPTIMIZE": ""}


class MeasurementError(Exception):
    pass


class Row(NamedTuple):
    """One figure of one side, beside the same figure of the workload's first side."""

    workload: Workload
    side: Side
    figure: str
    base: float
    value: float | None
    ratio: float | None
    """None, like `value`, when the side was skipped or does not report the figure."""

    @property
    def missed(self) -> bool:
        least, most = self.side.at_least.get(self.figure, 0), self.side.at_most.get(self.figure, math.inf)
        return self.ratio is not None and not least <= self.ratio <= most


def missing(side: Side) -> str | None:
    """The first module or program that `side` needs and that is not installed."""
    for name in side.needs:
        try:
            if find_spec(name) is None and shutil.which(name) is None:
                return name
        except ModuleNotFoundError:  # its parent
            return name
    return None


def measure(workload: Workload, side: Side, scale: float) -> Figures:
    size = max(2, round(side.size * scale))
    command = [sys.executable, "-m", "bench.one", workload.name, side.name, str(size)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | _ENVIRONMENT, text=True, capture_output=True)
    if done.returncode:
        raise MeasurementError(
            f"{workload.name} failed on {side.name} (exit {done.returncode}):\n{done.stderr}"
        )
    figures: Figures = json.loads(done.stdout.splitlines()[-1])
    return figures


def run(workload: Workload, rounds: int, scale: float) -> list[Row]:
    if missing(workload.sides[0]):
        return []
    sides = [side for side in workload.sides if not missing(side)]
    taken = [{side.name: measure(workload, side, scale) for side in sides} for _ in range(rounds)]
    return list(compare(workload, taken))


def compare(workload: Workload, rounds: Sequence[Mapping[str, Figures]]) -> Iterator[Row]:
    """A ratio is taken within each round, so that a slow spell of the machine falls on both its sides."""
    first, *others = workload.sides
    for side in others:
        for figure in rounds[0][first.name]:
            bases = [taken[first.name][figure] for taken in rounds]
            if figure in rounds[0].get(side.name, ()):
                values = [taken[side.name][figure] for taken in rounds]
                ratio = median(value / base for value, base in zip(values, bases, strict=True))
                yield Row(workload, side, figure, median(bases), median(values), ratio)
            else:
                yield Row(workload, side, figure, median(bases), None, None)
