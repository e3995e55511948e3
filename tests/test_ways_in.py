"""Random graphs look the same through every way in, and the cut names what a resume then does."""

import ast
import json
import random
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from support import postgres
from support.cli import Cli
from support.killing import trials
from support.rough_graphs import Stumble, Troubles, rough_graph
from support.serving import Server
from support.temporal import PATIENCE, Temporal, Workers
from support.warm import path_with_tests

import retoma
from retoma import START, Command, interrupt, open_checkpointer
from retoma._engine.snapshots import plan_at
from retoma._io.drivers import run
from retoma._journal import ids, log
from retoma._journal.reader import Reader
from retoma._threads.catalog import Threads
from retoma.checkpoint._inside import backend_of
from retoma.checkpoint.memory import InMemorySaver
from retoma.func import entrypoint
from retoma.graph._inside import plan_of
from retoma.temporal import Fleet, RunFailedError

SEEDS = list(trials(0)) or [0, 1, 2]
MOST_RUNS = 100 if trials(0) else 8  # on one thread
MOST_STOPS = 200 if trials(0) else 40  # in a longer journal, a sample
INPUT = {"mixed": 1}
HTTP_STATUSES = {"idle": "done", "interrupted": "paused", "error": "failed"}

pytestmark = pytest.mark.filterwarnings("ignore:The run ended without node")


class Seen(NamedTuple):
    """After one run, as JSON data."""

    status: str
    output: Any  # None if the run failed
    values: Any
    questions: list
    next: list


class Way:
    """One thread of one graph. `go` takes what `invoke` does, and keeps the open questions' ids."""

    def __init__(self, seed):
        self.seed, self.thread, self.ids = seed, f"t{seed}", []

    def seen(self, status, output, values, questions, next):
        self.ids = [question["id"] for question in questions]
        if isinstance(output, dict):
            output = {key: value for key, value in output.items() if key != "__interrupt__"} or None
        shown = [status, output, values, [question["value"] for question in questions], sorted(next)]
        return Seen(*json.loads(json.dumps(shown)))

    def runs(self):
        """Go on to the end. Most runs answer one question, and some bring no answer."""
        chance, input = random.Random(self.seed), INPUT
        while True:
            yield (seen := self.go(input))
            if seen.status == "done":
                return
            input = None
            if self.ids and chance.random() < 0.8:
                input = Command(resume={chance.choice(self.ids): 7})

    def story(self):
        return list(islice(self.runs(), MOST_RUNS))


def _as_data(interrupts):
    return [{"id": interrupt.id, "value": interrupt.value} for interrupt in interrupts]


class Invoke(Way):
    def __init__(self, seed):
        super().__init__(seed)
        self.troubles, self.saver = Troubles(seed), InMemorySaver()
        self.app = rough_graph(seed, self.troubles).copy({"checkpointer": self.saver})
        self.config = {"configurable": {"thread_id": self.thread}}

    def go(self, input):
        try:
            output, failed = self.app.invoke(input, self.config), False
        except Stumble:
            output, failed = None, True
        state = self.app.get_state(self.config)
        if not failed:
            assert _by_id((output or {}).get("__interrupt__", ())) == _by_id(state.interrupts)
        status = "failed" if failed else "paused" if state.next else "done"
        # A snapshot lists its tasks in the graph's order, and the other ways in that of their writes.
        in_order = Threads(backend_of(self.saver)).open(self.thread).interrupts()
        assert _by_id(in_order) == _by_id(state.interrupts)
        return self.seen(status, output, state.values, _as_data(in_order), state.next)


def _by_id(interrupts):
    return {interrupt.id: interrupt.value for interrupt in interrupts}


class CommandLine(Way):
    def __init__(self, seed, cli):
        super().__init__(seed)
        self.cli = cli

    def go(self, input):
        if input is INPUT:
            command = ["run", _target(self.seed), "--input", json.dumps(input), "--thread", self.thread]
        else:
            command = ["resume", self.thread, *(["--answer", json.dumps(input.resume)] if input else [])]
        ended = self.cli(*command, "--json").json
        shown = self.cli("show", self.thread, "--json", code=0).json
        assert all(ended[part] == shown[part] for part in ("status", "questions", "next"))
        assert (ended["values"] or {}).items() <= shown["values"].items()
        output = None if ended["error"] else ended["values"]
        return self.seen(ended["status"], output, shown["values"], ended["questions"], ended["next"])


class Http(Way):
    def __init__(self, seed, server):
        super().__init__(seed)
        self.http, self.db = server.http, server.db

    def go(self, input):
        body = {"command": {"resume": input.resume}} if isinstance(input, Command) else {"input": input}
        body |= {"assistant_id": f"graph{self.seed}", "if_not_exists": "create"}
        path = f"/threads/{self.thread}"
        output = self.http.post(f"{path}/runs/wait", json=body).raise_for_status().json()
        thread, state = self.http.get(path).json(), self.http.get(f"{path}/state").json()
        questions = [question for asked in thread["interrupts"].values() for question in asked]
        assert thread["values"] == state["values"]
        assert {q["id"]: q for q in questions} == {q["id"]: q for q in state["interrupts"]}
        if "__error__" in (output or {}):
            output = None
        else:
            assert (output or {}).get("__interrupt__", []) == questions
        return self.seen(HTTP_STATUSES[thread["status"]], output, state["values"], questions, state["next"])


class OnFleet(Way):
    def __init__(self, seed, fleet, saver):
        super().__init__(seed)
        self.fleet, self.threads = fleet, Threads(backend_of(saver))

    def go(self, input):
        handle = self.fleet.submit(f"graph{self.seed}", input, thread_id=self.thread)
        try:
            output, failed = handle.result(PATIENCE), False
        except RunFailedError:
            output, failed = None, True
        thread = self.threads.open(self.thread)
        if not failed:
            assert list((output or {}).get("__interrupt__", ())) == thread.interrupts()
        return self.seen(thread.ended, output, thread.values(), thread.questions(), thread.next())


def _target(seed):
    return f"support.rough_graphs:graph{seed}"


@pytest.fixture(scope="module", autouse=True)
def importable_graphs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", path_with_tests())
        yield


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    with Cli(tmp_path_factory.mktemp("cli")) as cli:
        yield lambda seed: CommandLine(seed, cli)


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("served"), *map(_target, SEEDS)) as server:
        yield lambda seed: Http(seed, server)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Temporal() as temporal:
        db = postgres.shared().new_database()
        workers = Workers(tmp_path_factory.mktemp("fleet"), "--db", db, "--temporal", temporal.address)
        with workers, open_checkpointer(db) as saver, Fleet(temporal.address, saver) as fleet:
            workers.start(*map(_target, SEEDS))
            yield lambda seed: OnFleet(seed, fleet, saver)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("way", ["cli", "http", "fleet"])
def test_every_way_in_sees_what_invoke_does(way, seed, request):
    assert request.getfixturevalue(way)(seed).story() == Invoke(seed).story()


def _copy_until(source, until, saver, thread):
    """Make a thread as a kill after one of the source's records would leave it."""
    backend = backend_of(saver)
    run(log.holding(backend, thread, lambda new: backend.read(lambda: new.copy_from(source, until))))


def test_a_server_shows_a_crashed_threads_finished_writes_by_the_graphs_reducers(http):
    way, app = http(SEEDS[0]), Invoke(SEEDS[0]).app
    way.thread = "whole"
    way.story()
    with open_checkpointer(way.db) as saver:
        source, threads, reduced = Reader.open(backend_of(saver), way.thread), Threads(backend_of(saver)), 0
        for until in range(2, source.thread.seq):
            _copy_until(source, until, saver, thread := f"crashed-{until}")
            state = app.copy({"checkpointer": saver}).get_state({"configurable": {"thread_id": thread}})
            if threads.open(thread).values() != state.values:
                reduced += 1
                for path in (f"/threads/{thread}", f"/threads/{thread}/state"):
                    assert way.http.get(path).json()["values"] == json.loads(json.dumps(state.values))
    assert reduced


def test_an_entrypoint_that_waits_has_no_output_from_its_run_before():
    saver, config = InMemorySaver(), {"configurable": {"thread_id": "t"}}

    @entrypoint(checkpointer=saver)
    def flow(asks):
        return {"said": interrupt("What?") if asks else "nothing"}

    threads = Threads(backend_of(saver))
    assert flow.invoke(False, config) == threads.open("t").output() == {"said": "nothing"}
    assert flow.invoke(True, config) == {"__interrupt__": threads.open("t").interrupts()}
    assert threads.open("t").output() is None


def _path(namespace):
    return ids.without_ids(namespace).replace("|", "/")


def _by_node(namespaces):
    return Counter(map(_path, set(namespaces)))


class Pending:
    """The namespaces of a thread's current tasks, before it is resumed."""

    def __init__(self, report):
        fold = report.fold
        self.tasks, self.entered, self.unfinished_inside = set(), set(), set()
        for frame in filter(fold.is_active, fold.frames.values()):
            for number, task in frame.tasks.items():
                task_id = ids.task_id(fold.seed, frame.task_key(number))
                self.tasks.add(ids.namespace(fold.namespace(frame), task.node, task_id))
            if frame.checkpoint:
                self.entered.add(fold.namespace(frame))
            if frame.tasks:
                self.unfinished_inside.add(fold.namespace(frame))

    def ran(self, way):
        """Those whose code ran, and those that are a subgraph and started it."""
        place = way.config["configurable"]
        not_entered = self.tasks - self.entered
        started = {
            ns for ns in not_entered if way.saver.get({"configurable": {**place, "checkpoint_ns": ns}})
        }
        return (self.tasks & set(way.troubles.tasks)) | started

    def only_routed(self, way):
        """Those that had nothing left but their routers, and ran them."""
        return (self.tasks & set(way.troubles.routers)) - self.ran(way) - self.unfinished_inside


def _has_routers(app, path):
    outer, _, node = path.rpartition("/")
    return node != START and plan_at(plan_of(app), outer.replace("/", "|")).nodes[node].routers


def _finish(way, input):
    while way.go(input).status != "done":
        input = Command(resume={way.ids[0]: 7}) if way.ids else None


@pytest.mark.parametrize("seed", trials(5))
def test_the_cut_names_what_a_resume_runs_and_reuses(seed):
    whole, chance = Invoke(seed), random.Random(seed)
    *_, ending = whole.runs()
    source = Reader.open(backend_of(whole.saver), whole.thread)
    last = source.thread.seq
    # The first record only begins the run, and leaves nothing to resume.
    for until in sorted(chance.sample(range(2, last + 1), min(last - 1, MOST_STOPS))):
        way = Invoke(seed)
        _copy_until(source, until, way.saver, way.thread)
        report = Threads(backend_of(way.saver)).report(way.thread)
        pending, questions = Pending(report), [question["id"] for question in report.questions()]
        answered = [chance.choice(questions)] if questions and chance.random() < 0.5 else None
        cut = report.cut(answered)

        way.go(answered and Command(resume=dict.fromkeys(answered, 7)))
        assert cut["run"] == _by_node(pending.ran(way)), until
        routed = {node: n for node, n in cut["route"].items() if _has_routers(way.app, node)}
        assert routed == _by_node(pending.only_routed(way)), until

        _finish(way, None)
        assert way.go(None).values == ending.values, until
        assert Counter(cut["reuse"]) + _by_node(way.troubles.tasks) == _by_node(whole.troubles.tasks), until
        reused = [namespace for namespace, _ in way.troubles.reached - set(way.troubles.effects)]
        named = [effect["node"] for effect in cut["reuse_effects"] if effect["name"] == "act"]
        assert Counter(named) == Counter(map(_path, reused)), until
        in_doubt = Counter(effect["node"] for effect in cut["in_doubt"] if effect["name"] == "act")
        assert in_doubt <= Counter(_path(namespace) for namespace, _ in way.troubles.effects), until


@pytest.mark.parametrize("package", ["cli", "server", "temporal"])
def test_a_way_in_does_not_reach_into_the_journal_through_a_view(package):
    """Which imports alone would not show."""
    reached = [
        f"{path.name}:{node.lineno}"
        for path in (Path(retoma.__file__).parent / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr in ("fold", "frame", "row", "_plan", "_backend")
    ]
    assert reached == []
