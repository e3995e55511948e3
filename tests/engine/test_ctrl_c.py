"""Ctrl-C at each point where Python can deliver it: on entering a function, and after a call into C."""

import inspect
import sys
from pathlib import Path

from support.driving import config
from support.killing import trials
from support.small_graphs import chain, says

import retoma
from retoma._journal.log import Log
from retoma.types import Command, Send

PACKAGE = str(Path(retoma.__file__).parent)
STRIDE = 1 if trials(0) else 5  # RETOMA_TRIALS asks for every point


class CtrlC:
    """A profiler that raises at the package's nth such point, in this thread."""

    def __init__(self, nth):
        self.left, self.where, self.letting_go = nth, None, False

    def __call__(self, frame, event, _):
        code = frame.f_code
        self.letting_go |= code is Log.close.__code__
        entering = event == "call" and not code.co_flags & inspect.CO_GENERATOR
        if (entering or event == "c_return") and code.co_filename.startswith(PACKAGE):
            self.left -= 1
            if not self.left:
                self.where = f"{code.co_filename}:{frame.f_lineno}"
                raise KeyboardInterrupt

    def during(self, call, *arguments):
        sys.setprofile(self)
        try:
            call(*arguments)
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)


def test_ctrl_c_anywhere_is_raised_and_leaves_a_resumable_thread(saver):
    graph = chain(a=lambda _: Command(update={"log": ["a"]}, goto=Send("b", 0)))
    graph.add_sequence([("b", says("b")), ("z", says("z"))]).add_node("c", says("c"))
    app = graph.add_conditional_edges("b", lambda _: Send("c", 0)).compile(saver)
    expected, faults, nth = app.invoke({}, config()), [], 0
    while True:
        ctrl_c, thread = CtrlC(nth := nth + STRIDE), config(nth)
        try:
            ctrl_c.during(app.invoke, {}, thread)
            if ctrl_c.where is None:
                break
            started = app.get_state(thread).metadata
            if ctrl_c.letting_go:  # the lease may then last as long as the process, but the journal is sound
                thread = app.fork(thread, thread_id=f"{nth} again") if started else config(f"{nth} again")
            assert app.invoke(None if started else {}, thread) == expected
        except Exception as error:
            faults.append(f"{ctrl_c.where}: {error!r:.100}")
            if len(faults) == 20:
                break
    assert not faults, "\n".join(faults)
    assert nth > 100
