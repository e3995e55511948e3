"""How a run looks while it goes and when it is done. An application subclasses `Display`."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from retoma._threads.values import INTERRUPT, as_plain
from retoma.cli import _output as output

if TYPE_CHECKING:
    from retoma._threads.report import Report
    from retoma.types import StreamMode

_LINES_IN_FULL = 40  # after which there is at most a line a second


class Display:
    """By default, a line on stderr for each task, and the final state on stdout."""

    modes: Sequence[StreamMode] = ("updates",)
    """The stream modes that `chunk` gets."""
    _tasks, _printed_at = 0, 0.0

    @contextmanager
    def running(self, before: Report | None) -> Iterator[None]:
        """Around the run: the place for a progress bar. `before` is the thread, if it is being resumed."""
        yield

    def chunk(self, mode: str, data: Any) -> None:
        """A chunk of the run's stream."""
        if mode == "updates" and "__metadata__" not in data:  # which marks a task that did not run
            for node in data.keys() - {INTERRUPT}:
                self._tasks += 1
                if self._tasks <= _LINES_IN_FULL or time.monotonic() > self._printed_at + 1:
                    self._printed_at = time.monotonic()
                    output.note((f"{self._tasks:>4}  ", "dim"), node, (" finished", "green"))

    def render(self, values: Any) -> None:
        """Print the graph's output when the run is done. Not called under --json."""
        output.out_json(as_plain(values))

    def came_to_nothing(self, values: Any) -> bool:
        """Whether a run that is done exits as a failure, because all its work was skipped or failed."""
        return False

    def fields(self, values: Any) -> dict[str, Any]:
        """What the graph's output adds to the --json document, however the run ended. It may be None."""
        return {"values": as_plain(values)}


def display_for(target: str | None) -> Display:
    """A thread of the application `retoma.apps.NAME` is shown by its command's `DISPLAY` class."""
    if target and target.startswith("retoma.diagnostics._evaluation:"):
        from retoma.cli._eval_display import EvaluationDisplay

        return EvaluationDisplay()
    app = re.match(r"retoma\.apps\.(\w+)", target or "")
    module = import_module(f"retoma.cli.{app[1]}") if app and find_spec(f"retoma.cli.{app[1]}") else None
    return getattr(module, "DISPLAY", Display)()
