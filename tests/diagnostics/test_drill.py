import asyncio
import importlib
import itertools
import operator
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, TypedDict

import pytest

import retoma
from retoma import effect, idempotency_key
from retoma.channels import UntrackedValue
from retoma.diagnostics import NodeReport, adrill, drill
from retoma.errors import InvalidUpdateError, RetomaWarning
from retoma.func import entrypoint, task
from retoma.graph import END, START, MessagesState, StateGraph
from retoma.store.sqlite import SqliteStore
from retoma.types import RetryPolicy, Send, interrupt


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    doc: dict
    client: Annotated[object, UntrackedValue(object)]


def chain(*nodes, state=State, **options):
    builder, previous = StateGraph(state), START
    for node in nodes:
        name, action = node if isinstance(node, tuple) else (node.__name__, node)
        builder.add_node(name, action, **options).add_edge(previous, name)
        previous = name
    return builder


def says(name):
    return name, lambda state: {"log": [name]}


def found(report):
    return [(finding.code, finding.node) for finding in report.findings]


@pytest.fixture
def run_drill(drive):
    return drill if drive.name == "sync" else lambda *args, **more: asyncio.run(adrill(*args, **more))


def append(path):
    with path.open("a") as file:
        file.write("paid\n")


@pytest.mark.parametrize("as_effect", [False, True])
def test_an_append_before_a_call_that_can_fail(run_drill, tmp_path, as_effect):
    write, calls = effect(append) if as_effect else append, itertools.count()

    def pay(state):
        write(tmp_path / "ledger")
        if next(calls) == 0:
            raise ConnectionError
        return {"log": ["paid"]}

    report = run_drill(chain(pay, retry_policy=RetryPolicy(initial_interval=0, jitter=False)), {})
    assert found(report) == ([] if as_effect else [("file-outside-effect", "pay")])
    assert report.ok is as_effect
    if not as_effect:
        assert "ledger" in str(report) and "test_drill.py:" in str(report) and "@effect" in str(report)


def test_counts_what_was_reused_and_what_ran_again(run_drill):
    keys = []

    @effect
    def charge():
        keys.append(idempotency_key())

    def pay(state):
        charge()

    report = run_drill(chain(says("a"), pay), {})
    # After the input, START, a, the effect's start, its end, and pay.
    assert (report.boundaries, report.stops, report.ok) == (6, 6, True)
    assert report.nodes == {
        "a": NodeReport(1, reused=4, ran_again=1, effects_reused=0, in_doubt=(), state_differs=False),
        "pay": NodeReport(1, 1, ran_again=3, effects_reused=1, in_doubt=("charge",), state_differs=False),
    }
    assert len(keys) == 5 and len(set(keys)) == 1


def test_connections_and_processes(run_drill):
    with socket.create_server(("127.0.0.1", 0)) as server:

        def call(state):
            socket.create_connection(server.getsockname()).close()

        def spawn(state):
            subprocess.run([sys.executable, "-S", "-c", "'hunter2'"], check=True)

        report = run_drill(chain(call, spawn), {}, samples=1)
    assert found(report) == [("connection-outside-effect", "call"), ("process-outside-effect", "spawn")]
    assert "hunter2" not in str(report)


def test_async_nodes_are_noticed_and_watched():
    with socket.create_server(("127.0.0.1", 0)) as server:

        async def connect():
            _, writer = await asyncio.open_connection(*server.getsockname())
            writer.close()

        async def careless(state):
            await connect()

        async def careful(state):
            await effect(connect)()
            await asyncio.to_thread(int)

        report = drill(chain(("inner", chain(careless, careful).compile())), {})
    assert found(report) == [("connection-outside-effect", "inner/careless")]


def test_housekeeping_is_no_alarm(run_drill, tmp_path, monkeypatch):
    (tmp_path / "drilled_module.py").write_text("x = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)

    def tidy(state):
        importlib.import_module("drilled_module")
        del sys.modules["drilled_module"]
        (tmp_path / "drilled_module.py").read_text()
        asyncio.run(asyncio.sleep(0))
        with tempfile.TemporaryFile() as scratch:
            scratch.write(b"x")
        folder = Path(tempfile.mkdtemp())
        (folder / "draft").write_text("x")
        shutil.rmtree(folder)
        with SqliteStore.from_conn_string(str(tmp_path / "store.db")) as store:
            store.put(("users",), "1", {"seen": True})

    assert found(run_drill(chain(tidy), {})) == []
    assert list((tmp_path / "__pycache__").iterdir())


def test_a_subgraph_called_by_an_effect_is_inside_it(run_drill, tmp_path):
    inner = chain(("write", lambda state: append(tmp_path / "f"))).compile()
    call = effect(lambda: inner.invoke({}))
    report = run_drill(chain(("covered", lambda state: call()), ("bare", lambda state: inner.invoke({}))), {})
    assert found(report) == [("file-outside-effect", "bare/write")]


def test_a_deep_mutation_is_found_every_time_and_still_warns_a_real_run(run_drill):
    def edit(state):
        state["doc"]["pages"][0] = "edited"

    app = chain(edit, says("b")).compile(retoma.open_checkpointer(":memory:"))
    for _ in range(2):
        report = run_drill(app, {"doc": {"pages": ["draft", "x" * 1000]}})
        assert found(report) == [("unreturned-mutation", "edit")]
        assert not report.nodes["edit"].state_differs  # its step stores it, so no stop loses it
    with pytest.warns(RetomaWarning, match="mutated"):
        app.invoke({"doc": {"pages": ["draft"]}}, {"configurable": {"thread_id": "1"}})


def test_a_returned_mutation_passes(run_drill):
    def edit(state):
        state["doc"]["n"] = 1
        return {"doc": state["doc"]}

    assert run_drill(chain(edit), {"doc": {}}).ok


def test_mutations_by_routers_and_of_dataclasses():
    @dataclass
    class Form:
        tries: int = 0
        seen: list = field(default_factory=list)

    def route(state):
        state.tries += 1
        return END

    builder = chain(("a", lambda state: state.seen.append(1)), ("b", lambda state: None), state=Form)
    report = drill(builder.add_conditional_edges("b", route), {"seen": []})
    assert found(report) == [("unreturned-mutation", "a"), ("unreturned-mutation", "b")]
    assert "Its router changed 'tries'" in report.findings[1].message


def test_a_mutation_is_pinned_on_one_of_two_parallel_nodes():
    async def bystander(state):
        await asyncio.sleep(0)
        await asyncio.sleep(0)

    async def culprit(state):
        state["log"].append("x")

    builder = chain(bystander).add_node(culprit).add_edge(START, "culprit")
    assert found(drill(builder, {"log": []})) == [("unreturned-mutation", "culprit")]


@pytest.mark.parametrize(
    ("use", "findings"),
    [
        (lambda state: {"log": [bool(state["client"])]}, [("untracked-value", "use")]),
        (lambda state: {"log": ["client" in state]}, [("untracked-value", "use")]),
        (lambda state: {"log": [bool(state.get("client") or object())]}, []),
    ],
)
def test_untracked_values(run_drill, use, findings):
    builder = chain(("connect", lambda state: {"client": object()}), says("idle"), ("use", use))
    assert found(run_drill(builder, {})) == findings


def test_a_random_value_makes_the_state_differ(run_drill):
    report = run_drill(chain(says("a"), ("stamp", lambda state: {"log": [uuid.uuid4()]}), says("z")), {})
    assert found(report) == [("state-differs", "stamp")]
    assert [node for node, seen in report.nodes.items() if seen.state_differs] == ["stamp"]


def test_an_effect_may_answer_otherwise(run_drill):
    ask = effect(lambda: uuid.uuid4().hex)
    report = run_drill(chain(("model", lambda state: {"log": [ask()]})), {})
    assert report.ok and report.nodes["model"].state_differs and "other results" in report.notes[0]


def test_an_effect_whose_arguments_change(run_drill):
    send = effect(lambda stamp: None, name="send")
    report = run_drill(chain(("mail", lambda state: send(uuid.uuid4()))), {})
    assert found(report) == [("effect-repeated", "mail")]


def test_a_node_that_leans_on_the_process(run_drill):
    tokens = ["only one"]
    report = run_drill(chain(("take", lambda state: {"log": [tokens.pop()]})), {})
    assert found(report) == [("resume-failed", "take")]


def test_message_ids_are_no_difference(run_drill):
    builder = chain(("reply", lambda state: {"messages": [("ai", "hello")]}), state=MessagesState)
    report = run_drill(builder, {"messages": [("user", "hi")]})
    assert report.ok and not report.notes


def test_questions_breakpoints_sends_and_doubt(run_drill):
    mail = effect(lambda to: f"sent to {to}", on_doubt="ask")
    inner = chain(("ask", lambda state: {"log": [mail(interrupt("who?"))]})).compile()
    builder = StateGraph(State).add_node("each", inner).add_node(*says("last")).add_edge("each", "last")
    builder.add_conditional_edges(START, lambda state: [Send("each", {}), Send("each", {})])
    report = run_drill(builder.compile(interrupt_before=["last"]), {}, answers=["ana", None])
    assert (report.findings, report.notes) == ((), ())
    assert report.nodes["each/ask"].tasks == 2 and report.nodes["each/ask"].in_doubt == ("<lambda>",)
    assert report.nodes["last"].tasks == 1


def test_an_entrypoint(run_drill, tmp_path):
    double = task(lambda n: append(tmp_path / "inside") or 2 * n, name="double")

    @entrypoint()
    def total(numbers):
        append(tmp_path / "outside")
        return sum(future.result() for future in [double(n) for n in numbers])

    report = run_drill(total, [1, 2])
    assert found(report) == [("file-outside-effect", "total")] and "outside" in report.findings[0].message
    assert report.nodes["total"].effects_reused and not report.nodes["total"].state_differs


def test_says_what_it_did_not_cover():
    builder = chain(("ask", lambda state: {"log": [interrupt("go?")]}))
    assert "'go?', so nothing after it was drilled" in drill(builder, {}).notes[0]
    assert "last 1 of the answers" in drill(builder, {}, answers=[1, 2]).notes[0]


def test_a_run_that_fails_by_itself():
    report = drill(chain(says("a"), ("bad", lambda state: 1 / 0)), {})
    assert found(report) == [("run-failed", "bad")] and report.stops == 0


def test_samples_are_seeded():
    builder = chain(*(says(f"n{n}") for n in range(20)))
    first, again, other = (drill(builder, {}, samples=4, seed=seed) for seed in (1, 1, 2))
    assert (first.stops, first.boundaries) == (4, 22)
    assert first == again != other


def test_context_and_config_arrive_and_the_checkpointer_is_left_alone(saver):
    seen = set()

    def look(state, runtime, config):
        seen.add((runtime.context, config["configurable"]["user"]))

    assert drill(chain(look).compile(saver), {}, context="ctx", config={"configurable": {"user": "u"}}).ok
    assert seen == {("ctx", "u")} and list(saver.list(None)) == []


def test_bad_arguments():
    builder = chain(says("a"))
    with pytest.raises(TypeError, match="takes a StateGraph"):
        drill(print, {})
    with pytest.raises(ValueError, match="samples"):
        drill(builder, {}, samples=0)
    with pytest.raises(TypeError, match=r"\['yes'\]"):
        drill(builder, {}, answers="yes")
    with pytest.raises(InvalidUpdateError):
        drill(builder, 3)


def test_a_scratch_file_that_is_moved_into_place_is_a_write(tmp_path):
    def publish(state):
        with tempfile.TemporaryDirectory(dir=tmp_path) as folder:
            Path(folder, "draft").write_text("x")
            Path(folder, "draft").rename(tmp_path / "report")

    (finding,) = drill(chain(publish), {}).findings
    assert finding.code == "file-outside-effect" and f"{tmp_path / 'report'}" in finding.message


def test_a_node_that_exits_is_a_failed_run(run_drill):
    assert found(run_drill(chain(("leave", lambda state: sys.exit(0))), {})) == [("run-failed", "leave")]
