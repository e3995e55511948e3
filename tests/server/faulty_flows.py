"""Graphs for a server that goes wrong on cue.

KILL_AFTER=N kills it when it has made N commits, counted from the one that accepts its first run.
STALL=1 keeps it from copying the end of any run to the queue.
"""

import itertools
import os
import runpy
import signal
import threading
from pathlib import Path

from retoma._runs.queue import Queue
from retoma.checkpoint import _commits

_flows = runpy.run_path(str(Path(__file__).with_name("served_flows.py")))
plain, approval = _flows["plain"], _flows["approval"]

_commits_made, _accepted = itertools.count(1), threading.Event()
_add, _end, _finish = Queue.add, Queue.end, _commits._finish


def _committed():
    if _accepted.is_set() and next(_commits_made) == int(os.environ.get("KILL_AFTER", 0)):
        os.kill(os.getpid(), signal.SIGKILL)


def add(*args, **keywords):
    added = yield from _add(*args, **keywords)
    _accepted.set()
    _committed()
    return added


def end(*args):
    if os.environ.get("STALL"):
        threading.Event().wait()
    ended = _end(*args)
    _committed()
    return ended


def finish(*args):
    _committed()
    _finish(*args)


Queue.add, Queue.end, _commits._finish = add, end, finish
