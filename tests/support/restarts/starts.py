"""Takes a plan to its end. Each start is a process of its own, forked from this one and so already warm."""

import asyncio
import gc
import importlib
import json
import os
import pkgutil
import signal
import socket
import sys
import traceback
import warnings
from contextlib import suppress

from support.driving import config
from support.restarts.plans import DIFFERENCES
from support.restarts.program import WAIT_SECONDS, Deploy
from support.restarts.world import Outage, World, read_events

import retoma
from retoma.cli import main as command
from retoma.errors import RetomaWarning
from retoma.types import Command

MOST_STARTS = 80
SHORT_PATIENCE_SECONDS = 0.3


def warm_up():
    """Import now what each start and each command would import for itself."""
    with retoma.open_checkpointer(":memory:") as saver:
        builder = retoma.StateGraph(dict).add_node("node", lambda _: {}).add_edge(retoma.START, "node")
        builder.compile(saver).invoke({}, config())
    for module in pkgutil.iter_modules(retoma.cli.__path__, "retoma.cli."):
        importlib.import_module(module.name)
    gc.freeze()  # or each child's collector would copy the whole heap


class Trial:
    def __init__(self, plan, folder):
        self.plan = plan
        self.record = folder / "world.jsonl"
        self.db = folder / "data" / "runs.db"
        self.db.parent.mkdir()
        self.record.touch()

    def run(self):
        """Returns all that happened."""
        refusals = 0
        for start in range(MOST_STARTS):
            # Someone whom strict=True stops tries once more, and then goes on without it.
            self._fork(start, strict=self.plan.strict and refusals < 2)
            ends = [e for e in read_events(self.record) if e.what == "end" and e.start == start]
            outcome = ends[0].outcome if ends else "killed"
            refusals += outcome == "StrictModeError"
            if outcome not in GOING_ON:
                break
        self._look_back(start + 1, outcome)
        return read_events(self.record)

    def _fork(self, start, *, strict):
        ours, theirs = socket.socketpair()
        if (child := os.fork()) == 0:
            try:
                os.setpgid(0, 0)
                ours.close()
                world = World(self.plan, start, self.record, lambda: theirs.send(b"?") and theirs.recv(1))
                Start(self, world, strict).run()
            finally:
                os._exit(0)
        theirs.close()
        with ours:
            ours.settimeout(2 * WAIT_SECONDS)
            try:
                with suppress(ConnectionError):
                    while ours.recv(1):  # until the child, and any child of its own, is gone
                        self._command("runs")
                        ours.send(b"!")
            except TimeoutError:
                os.killpg(child, signal.SIGKILL)
                self._note(start, "end", outcome="hung", message="")
        os.waitpid(child, 0)

    def _look_back(self, start, outcome):
        """Note what another process finds in the database at the end."""
        shown = self._command("show", "t")
        self._note(start, "shown", outcome=outcome, report=json.loads(shown or "{}"))

    def _command(self, *arguments):
        """What `retoma ARGUMENTS --json` prints. It takes over the standard streams, so it gets a process."""
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            try:
                os.dup2(writing, 1)
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                sys.stdout, sys.stderr = os.fdopen(1, "w"), os.fdopen(2, "w")
                command([*arguments, "--db", str(self.db), "--json"])
            finally:
                os._exit(0)
        os.close(writing)
        with os.fdopen(reading) as output:
            printed = output.read()
        os.waitpid(child, 0)
        return printed

    def _note(self, start, what, **details):
        with self.record.open("a") as file:
            print(json.dumps({"what": what, "start": start, **details}), file=file)


GOING_ON = ("paused", "killed", "Outage", "KeyboardInterrupt", "CancelledError", "StrictModeError")


class Start:
    """The life of one process: open the database, see what the thread needs, and run it."""

    def __init__(self, trial, world, strict):
        self.plan, self.db, self.world, self.strict = trial.plan, trial.db, world, strict
        self.deploy = Deploy(self.plan, world, self.db.parent)
        self.dice = self.plan.dice("start", world.start)

    def run(self):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", RetomaWarning)
        warnings.showwarning = lambda message, *_: self.world.note("warning", message=str(message))
        self._shorten_patience()
        self.world.note("begin", strict=self.strict)
        try:
            try:
                outcome, message = self._run_the_thread(), ""
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
        except BaseException as error:
            outcome = type(error).__name__
            message = str(error) if outcome in (*GOING_ON, "EffectMismatchError") else traceback.format_exc()
        self.world.note("end", outcome=outcome, message=message)
        for left in self.deploy.nodes_running:  # let a node that outlives its run do its worst
            left.wait(1)

    def _shorten_patience(self):
        """Only where a restart may drop a call. Elsewhere a busy machine would be taken for that."""
        order = sys.modules.get("retoma._running.order")
        if order and self.world.start and {"twins", *DIFFERENCES} & set(self.plan.twists):
            order.PATIENCE_SECONDS = SHORT_PATIENCE_SECONDS

    def _run_the_thread(self):
        saver = retoma.open_checkpointer(self.db)
        if "fork" in self.plan.twists:
            saver = self._go_on_in_a_child(saver)
        app = self.deploy.compile(saver, strict=self.strict)
        try:
            self._stream(app)
        except (Outage, KeyboardInterrupt, asyncio.CancelledError):
            if self.dice.random() < 0.6:
                raise
            self.world.note("resumed_at_once")  # while a sync node of the last run may still be going
            self._stream(app)
        state = app.get_state(config())
        if self.dice.random() < 0.3:  # most programs never close it
            saver.close()
        if state.interrupts:
            return "paused"
        self.world.note("output", log=state.values["log"])
        return "finished"

    def _stream(self, app):
        input, options = self._input(app), {"durability": self.plan.mode, "stream_mode": "updates"}
        if self.plan.is_async:
            asyncio.run(self._read(app.astream(input, config(), **options)))
        else:
            stream = app.stream(input, config(), **options)
            try:
                for chunk in stream:
                    self._acknowledge(chunk)
            finally:
                stream.close()

    async def _read(self, stream):
        loop, run = asyncio.get_running_loop(), asyncio.current_task()
        self.world.cancel = lambda: loop.call_soon_threadsafe(run.cancel)
        try:
            async for chunk in stream:
                self._acknowledge(chunk)
        finally:
            await stream.aclose()

    def _acknowledge(self, chunk):
        for node, update in chunk.items():
            if node.startswith("n"):
                self.world.note("streamed", sites=[site for site, _ in update["log"]])
        self.world.moment(may_fail=False)

    def _go_on_in_a_child(self, saver):
        """As a daemon does: the parent closes its checkpointer and leaves."""
        list(saver.list(config(), limit=1))
        parents_end, childs_end = socket.socketpair()
        if os.fork():
            childs_end.close()
            parents_end.recv(1)
            saver.close()
            os._exit(0)
        parents_end.close()
        if self.dice.random() < 0.7:
            self._inherited = saver  # kept, so that the collector does not close it
            saver = retoma.open_checkpointer(self.db)
        list(saver.list(config(), limit=1))
        childs_end.send(b"!")
        childs_end.recv(1)
        return saver

    def _input(self, app):
        state = app.get_state(config())
        if not state.metadata:
            self.world.note("input")
            return {"job": ""}
        questions = list(state.interrupts)
        if len(questions) > 1 and self.dice.random() < 0.3:
            questions.pop(self.dice.randrange(len(questions)))
        if not questions:
            return None
        return Command(resume={question.id: self._answer(question.value) for question in questions})

    def _answer(self, question):
        if isinstance(question, dict):  # an effect in doubt: a person looks it up by its key
            acts = [act for act in self.world.acts() if act.key == question["idempotency_key"]]
            return {"result": acts[-1].result} if acts else "retry"
        label, stamp = question
        answer = self.world.receipt(label)
        self.world.note("answer", label=label, stamp=stamp, result=answer)
        return answer
