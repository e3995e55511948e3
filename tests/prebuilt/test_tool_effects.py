"""Each tool call is an effect with its own interrupts. Run as a script, this file is the child to kill."""

import asyncio
import sys
import threading
from collections import Counter

import pytest
from langchain_core.tools import tool
from pydantic import ValidationError
from support.driving import config
from support.killing import child, mark, wait_to_be_killed
from support.tool_calls import alone, answers, asking, call

from retoma import Budget, effect, idempotency_key, open_checkpointer
from retoma.errors import BudgetExceededError, SerializationError
from retoma.prebuilt import ToolNode
from retoma.types import Command, RetryPolicy, interrupt

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


class Bank:
    def __init__(self):
        self.ran, self.keys = Counter(), []

    def note(self, text: str):
        """Take a note."""
        self.ran[text] += 1
        return text

    def pay(self, to: str):
        """Pay, once approved."""
        verdict = interrupt(to, response_schema=bool)
        self.ran[to] += verdict
        return f"{to}: {verdict}"

    def flaky(self):
        """Fail the first time."""
        self.keys.append(idempotency_key())
        if len(self.keys) == 1:
            raise ConnectionError("reset")
        return "through"

    def node(self, **options):
        return ToolNode([self.note, self.pay, self.flaky], **options)


@pytest.fixture
def bank():
    return Bank()


def questions(result):
    return {question.value: question.id for question in result["__interrupt__"]}


SHAPES = {
    "node": lambda bank: bank.node(handle_tool_errors=True),
    "wrapped": lambda bank: bank.node(wrap_tool_call=lambda request, execute: execute(request)),
    "called": lambda bank: lambda state: bank.node().invoke(state),
    "configured": lambda bank: bank.node().with_config(max_concurrency=1),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_approval_reaches_its_own_call_and_siblings_do_not_repeat(drive, saver, bank, shape):
    app = alone(SHAPES[shape](bank), saver)
    calls = call("pay", "a", to="ana"), call("pay", "b", to="bia"), call("note", "c", text="memo")
    asked = questions(drive.invoke(app, asking(*calls), config()))
    assert bank.ran == {"memo": 1}
    left = questions(drive.invoke(app, Command(resume={asked["bia"]: True}), config()))
    assert left == {"ana": asked["ana"]}
    assert answers(drive.invoke(app, Command(resume=False), config())) == ["ana: False", "bia: True", "memo"]
    assert bank.ran == {"memo": 1, "bia": 1, "ana": 0}


def test_an_approval_does_not_reach_a_call_whose_arguments_changed(drive, saver, bank):
    payees = iter(["ana", "eve"])
    app = alone(lambda state: bank.node().invoke([call("pay", to=next(payees))]), saver)
    drive.invoke(app, {"messages": []}, config())
    assert list(questions(drive.invoke(app, Command(resume=True), config()))) == ["eve"]
    assert not bank.ran


def test_a_bad_answer_is_refused_even_while_a_sibling_waits(drive, saver, bank):
    app = alone(bank.node(handle_tool_errors=True), saver)
    asked = questions(drive.invoke(app, asking(call("pay", "a", to="x"), call("pay", "b", to="y")), config()))
    with pytest.raises(ValidationError):
        drive.invoke(app, Command(resume={asked["x"]: "perhaps"}), config())
    ended = drive.invoke(app, Command(resume=dict.fromkeys(asked.values(), True)), config())
    assert answers(ended) == ["x: True", "y: True"]


def test_a_retry_repeats_only_the_call_that_failed_and_with_the_same_key(drive, bank):
    app = alone(bank.node(), retry_policy=AT_ONCE)
    same = call("note", "a", text="memo")
    assert answers(drive.invoke(app, asking(same, call("flaky", "b"), same))) == ["memo", "through", "memo"]
    assert bank.ran == {"memo": 2}
    assert bank.keys == [bank.keys[0]] * 2


def test_a_handled_error_is_finished_work(drive, saver, bank):
    app = alone(bank.node(handle_tool_errors="down"), saver)
    drive.invoke(app, asking(call("flaky", "a"), call("pay", "b", to="ana")), config())
    assert answers(drive.invoke(app, Command(resume=True), config())) == ["down", "ana: True"]


def test_no_call_starts_after_a_failure_and_a_resume_runs_the_rest(drive, saver, bank):
    app, one = alone(bank.node(), saver), config(max_concurrency=1)
    calls = call("note", "a", text="first"), call("flaky", "b"), call("note", "c", text="last")
    with pytest.raises(ConnectionError):
        drive.invoke(app, asking(*calls), one)
    assert bank.ran == {"first": 1}
    assert answers(drive.invoke(app, None, one)) == ["first", "through", "last"]
    assert bank.ran == {"first": 1, "last": 1}


def test_a_wrapper_that_asks_afterwards_does_not_repeat_its_tool(drive, saver, bank):
    def review(request, execute):
        result = execute(request)
        return result.model_copy(update={"content": interrupt(result.content)})

    app = alone(bank.node(wrap_tool_call=review), saver)
    drive.invoke(app, asking(call("note", text="draft")), config())
    assert answers(drive.invoke(app, Command(resume="final"), config())) == ["final"]
    assert bank.ran == {"draft": 1}


def test_a_retrying_wrapper_keeps_the_key_and_asks_once(drive, saver, bank):
    def twice(request, execute):
        try:
            return execute(request)
        except Exception:
            return execute(request)

    app = alone(bank.node(wrap_tool_call=twice), saver)
    paused = drive.invoke(app, asking(call("flaky", "a"), call("pay", "b", to="ana")), config())
    assert len(paused["__interrupt__"]) == 1
    assert answers(drive.invoke(app, Command(resume=True), config())) == ["through", "ana: True"]
    assert bank.keys == [bank.keys[0]] * 2


def test_blocking_calls_run_side_by_side_whatever_the_cores(drive):
    everyone, keys = threading.Barrier(40, timeout=20), set()

    def meet():
        """Wait for the others."""
        keys.add(idempotency_key())
        return everyone.wait()

    drive.invoke(alone(ToolNode([meet])), asking(*(call("meet", str(n)) for n in range(40))))
    assert len(keys) == 40


def test_max_concurrency_bounds_the_calls():
    pair, inside, peaks = asyncio.Barrier(2), set(), []

    async def meet(n: int):
        """Wait for another."""
        inside.add(n)
        await pair.wait()
        peaks.append(len(inside))
        inside.remove(n)

    calls = [call("meet", str(n), n=n) for n in range(6)]
    asyncio.run(alone(ToolNode([meet])).ainvoke(asking(*calls), {"max_concurrency": 2}))
    assert (len(peaks), max(peaks)) == (6, 2)


def test_cancelling_a_run_stops_its_tools_and_keeps_finished_ones(saver, bank):
    async def main():
        reached, go = asyncio.Event(), asyncio.Event()

        async def hang():
            """Wait."""
            reached.set()
            await go.wait()
            return "woke"

        app, one = alone(ToolNode([bank.note, hang]), saver), config(max_concurrency=1)
        calls = call("note", "a", text="first"), call("hang", "b"), call("note", "c", text="last")
        running = asyncio.create_task(app.ainvoke(asking(*calls), one))
        await reached.wait()
        running.cancel()
        await asyncio.wait([running])
        go.set()
        return await app.ainvoke(None, one)

    assert answers(asyncio.run(main())) == ["first", "woke", "last"]
    assert bank.ran == {"first": 1, "last": 1}


def test_graphs_in_parallel_calls_have_their_own_namespaces(drive, saver):
    helper = alone(lambda state: {"messages": interrupt(state["messages"][0].content)})

    def delegate(topic: str):
        """Delegate."""
        return helper.invoke({"messages": topic})["messages"][-1].content

    app = alone(ToolNode([delegate]), saver)
    asked = questions(drive.invoke(app, asking(*(call("delegate", t, topic=t) for t in "xy")), config()))
    inner = {
        (c.config["configurable"]["checkpoint_ns"], c.metadata.get("lc_tool_call_id"))
        for c in saver.list(config())
    }
    assert sorted(id for namespace, id in inner if namespace) == ["x", "y"]
    assert len({namespace for namespace, _ in inner}) == 3
    ended = drive.invoke(app, Command(resume={asked["y"]: "Y", asked["x"]: "X"}), config())
    assert answers(ended) == ["X", "Y"]


def test_a_used_up_budget_is_not_a_tool_error(drive):
    think = effect(lambda n: n, name="think", model_call=True)

    def ponder():
        """Think twice."""
        return think(1) + think(2)

    app = alone(ToolNode([ponder], handle_tool_errors=True))
    with pytest.raises(BudgetExceededError):
        drive.invoke(app, asking(call("ponder")), budget=Budget(model_calls=1))


@pytest.mark.parametrize("wrapper", [None, lambda request, execute: execute(request)])
def test_a_result_that_cannot_be_stored_names_its_tool(drive, saver, wrapper):
    @tool(response_format="content_and_artifact")
    def grab():
        """Return a lock."""
        return "here", threading.Lock()

    node = ToolNode([grab], handle_tool_errors=True, wrap_tool_call=wrapper)
    with pytest.raises(SerializationError, match=r"'grab' in node 'tools' ran.*cannot be stored.*lock"):
        drive.invoke(alone(node, saver), asking(call("grab")), config())
    assert answers(drive.invoke(alone(node), asking(call("grab")))) == ["here"]


def test_a_kill_repeats_only_the_call_in_flight_with_its_key(tmp_path):
    with child(__file__, tmp_path / "runs.db", "start") as first:
        first.wait_for(2)
        before = first.kill()
    with child(__file__, tmp_path / "runs.db", "resume") as second:
        after = second.finish()
    assert [line.split()[0] for line in before] == ["a", "b"]
    assert after[0] == before[1]
    assert [line.split()[0] for line in after] == ["b", "c", "abc"]


def work(path, phase):
    def send(to: str):
        """Send."""
        mark(f"{to} {idempotency_key()}")
        if (to, phase) == ("b", "start"):
            wait_to_be_killed()
        return to

    app = alone(ToolNode([send]), open_checkpointer(path))
    input = asking(*(call("send", to, to=to) for to in "abc")) if phase == "start" else None
    mark("".join(answers(app.invoke(input, config(max_concurrency=1)))))


if __name__ == "__main__":
    work(*sys.argv[1:])
