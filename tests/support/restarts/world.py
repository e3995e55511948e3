"""The outside world: a record that outlives every process, and the accident that ends a start."""

import json
import os
import signal
import threading
from itertools import count
from types import SimpleNamespace


class Outage(Exception):
    """An ordinary failure of the user's code, or of a service that did nothing."""


def read_events(path):
    """A kill can cut short a write that crosses a page. That note was not made, and the next follows it."""
    lines = path.read_text().split("\n")[:-1]
    return [SimpleNamespace(**json.loads(line[line.rindex('{"what": ') :])) for line in lines]


class World:
    """As one start sees it."""

    def __init__(self, plan, start, path, visit):
        self.start = start
        self._visit, self._visits = visit, count()
        self.cancel = None  # set by an async run
        self._path = path
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._moments, self._receipts = count(), count()
        dice = plan.dice("accident", start)
        accidents = ["kill", "kill", "kill soon", "kill soon", "outage", "ctrl-c"]
        self._accident = dice.choice(accidents + ["cancel"] * plan.is_async)
        is_spared = start > 5 or dice.random() < 0.1
        self._due = None if is_spared else dice.randint(1, dice.choice([6, 12, 24]))
        self._delay = dice.uniform(0, 0.003)

    def note(self, what, **details):
        """One write, so parallel notes do not mix and a kill loses none."""
        os.write(self._file, json.dumps({"what": what, "start": self.start, **details}).encode() + b"\n")

    def acts(self):
        return [event for event in read_events(self._path) if event.what == "act"]

    def visit_once(self):
        """Have another process open and close the database."""
        if next(self._visits) == 0:
            self._visit()

    def receipt(self, label):
        """A result that names its call, and tells this act from any repeat of it."""
        return {"for": label, "receipt": f"{self.start}.{next(self._receipts)}"}

    def moment(self, *, may_fail=True):
        """A place where the accident may happen."""
        if next(self._moments) != self._due:
            return
        if self._accident == "outage" and not may_fail:
            self._due += 1
            return
        self.note("accident", kind=self._accident)
        match self._accident:
            case "kill":
                _die()
            case "kill soon":  # lands inside the runtime, such as in a commit
                threading.Timer(self._delay, _die).start()
            case "outage":
                raise Outage
            case "ctrl-c":
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            case "cancel":
                self.cancel()


def _die():
    os.kill(os.getpid(), signal.SIGKILL)
