"""What the read model says of attempts, errors, spending, chats and changes. The page only formats it."""

import operator
import sqlite3
from contextlib import closing
from itertools import pairwise
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from support.scripted import Scripted, calling
from support.serving import until
from support.small_graphs import chain, nodes, says

from retoma import START, Command, interrupt, open_checkpointer, record_usage
from retoma._threads import details
from retoma._threads.conversation import conversation_of
from retoma._threads.watched import Watched
from retoma.cli import _words
from retoma.func import entrypoint
from retoma.graph import MessagesState
from retoma.prebuilt import ToolNode, create_react_agent
from retoma.server._inspector import pages
from retoma.server._inspector.diffs import changes
from retoma.server._inspector.glimpses import glimpse, telling
from retoma.types import RetryPolicy, Send

CONFIG = {"configurable": {"thread_id": "t"}}
AT_ONCE = RetryPolicy(initial_interval=0.01, jitter=False)


@pytest.fixture
def saver(tmp_path):
    with open_checkpointer(tmp_path / "runs.db") as opened:
        yield opened


def read(saver):
    with Watched(saver._backend).open("t") as found:
        return found


def attempts(saver):
    rows = pages.all_rows(*read(saver))
    return [
        (row.get("effect") or row["node"], row["attempt"], row["outcome"]) for row in rows if "outcome" in row
    ]


def fail(state):
    raise ConnectionError("down")


def test_a_tool_error_that_went_back_to_the_model_is_an_error_and_is_not_called_again(saver):
    def lookup(city: str):
        """Look it up."""
        raise LookupError("No such city")

    model = Scripted(replies=[calling("lookup", city="x"), calling("lookup", city="x"), "Sorry"])
    agent = create_react_agent(model, ToolNode([lookup], handle_tool_errors=True), checkpointer=saver)
    agent.invoke({"messages": ["Where?"]}, CONFIG)
    report, _ = read(saver)
    assert [(a["effect"], a["outcome"], "No such city" in a["message"]) for a in report.attempts()] == [
        ("lookup", "tool_error", True)
    ] * 2
    assert {effect["status"] for effect in report.effects()} == {"finished"}


def test_a_node_that_calls_its_own_tools_has_each_error_once(saver):
    def tools(state):
        return {"messages": [ToolMessage("Boom", tool_call_id="1", name="own", status="error")]}

    earlier = ToolMessage("Old", tool_call_id="0", status="error")
    graph = chain(MessagesState, tools=tools, repeat=lambda state: state)
    graph.compile(saver).invoke({"messages": [earlier]}, CONFIG)
    assert attempts(saver) == [("own", 1, "tool_error"), ("tools", 1, "finished"), ("repeat", 1, "finished")]


def test_a_subgraph_that_is_retried_has_not_failed_and_each_attempt_has_its_own_time(saver):
    seen = []

    def flaky(state):
        seen.append(dict(read(saver)[0].states()))
        return fail(state) if len(seen) < 3 else {}

    graph = nodes().add_node("sub", chain(flaky=flaky).compile(), retry_policy=AT_ONCE).add_edge(START, "sub")
    graph.compile(saver).invoke({}, CONFIG)
    assert seen[1:] == [{"sub": "retrying", "sub/flaky": "retrying"}] * 2
    for node in ("sub", "sub/flaky"):
        rows = [row for row in read(saver)[1].rows if row.get("node") == node]
        assert [row["outcome"] for row in rows] == ["retry", "retry", "finished"]
        for earlier, later in pairwise(rows):
            assert later["began"] > earlier["began"] + earlier["seconds"]


def test_a_node_that_its_handler_rescued_has_no_attempt_that_succeeded(saver):
    graph = nodes().add_node("pay", fail, retry_policy=AT_ONCE, error_handler=says("refund"))
    graph.add_edge(START, "pay").compile(saver).invoke({}, CONFIG)
    assert attempts(saver) == [
        ("pay", 1, "retry"),
        ("pay", 2, "retry"),
        ("pay", 3, "handled"),
        ("pay", 1, "rescued"),
    ]
    report, trace = read(saver)
    assert [attempt["outcome"] for attempt in report.attempts()] == ["retry", "retry", "handled"]
    assert trace.outcomes() == {"pay": {"rescued": 1}}


def test_the_tasks_that_a_crash_cut_off_keep_their_rows_after_the_resume(saver, tmp_path):
    def work(n):
        if n == 1 and not (tmp_path / "copy.db").exists():  # what a kill would leave on the disk
            with closing(sqlite3.connect(tmp_path / "runs.db")) as db:
                db.execute("VACUUM INTO ?", [str(tmp_path / "copy.db")])
        return {"log": [n]}

    graph = nodes(work=work).add_conditional_edges(START, lambda state: [Send("work", n) for n in range(2)])
    graph.compile(saver).invoke({}, {**CONFIG, "max_concurrency": 1})
    with open_checkpointer(tmp_path / "copy.db") as crashed:
        report, trace = read(crashed)
        shown = [pages.cut(report, trace, part, None)["rows"][0] for part in ("reuse", "run")]
        assert [(row["input"], row["outcome"]) for row in shown] == [("0", "finished"), ("1", "cut_off")]
        assert details.of_task(trace.reader, shown[0])["result"] == {"log": [0]}
        graph.compile(crashed).invoke(None, CONFIG)
        assert [outcome for _, _, outcome in attempts(crashed)] == ["finished", "cut_off", "finished"]


def test_a_long_node_adds_to_the_time_before_it_leaves_a_record(saver):
    seen = []

    def long(state):
        report, _ = read(saver)
        seen.append(report.spent()["seconds"])
        until(lambda: report.spent()["seconds"] > seen[0], seconds=5)

    chain(long=long).compile(saver).invoke({}, CONFIG)
    assert seen and not read(saver)[0].is_at_work


def reply(state):
    record_usage(input_tokens=len(state["messages"][-1].content))
    old = [RemoveMessage(id=message.id) for message in state["messages"][:-3]]
    return {"messages": [*old, AIMessage("OK")]}


def turns(saver):
    entries, _ = conversation_of(read(saver)[1]).entries(0)
    return [(entry["text"], entry.get("spent", {}).get("tokens")) for entry in entries]


def test_each_turn_keeps_its_own_spending_when_messages_are_trimmed_or_the_thread_goes_back(saver):
    app = chain(MessagesState, reply=reply).compile(saver)
    for said in ("a", ("user", "bb"), [HumanMessage("ccc")]):
        before = app.get_state(CONFIG).config
        app.invoke({"messages": said}, CONFIG)
    assert turns(saver) == [("bb", None), ("OK", 2), ("ccc", None), ("OK", 3)]
    app.invoke({"messages": [{"role": "user", "content": "dddd"}]}, before)
    assert turns(saver) == [("bb", None), ("OK", 2), ("dddd", None), ("OK", 4)]
    report, _ = read(saver)
    assert (report.spent()["tokens"], report.spent_in_all()["tokens"]) == (4, 10)


def test_a_turn_that_the_journal_did_not_count_has_the_tokens_that_its_replies_report(saver):
    usage = {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
    app = chain(MessagesState, a=lambda state: {"messages": AIMessage("OK", usage_metadata=usage)}).compile(
        saver
    )
    app.invoke({"messages": "Hi"}, CONFIG)
    assert turns(saver) == [("Hi", None), ("OK", 7)]


def test_a_chat_has_the_messages_of_a_subgraph_that_is_still_at_work(saver):
    agent = chain(MessagesState, reply=reply, ask=lambda state: {"messages": [AIMessage(interrupt("?"))]})
    app = chain(MessagesState, agent=agent.compile()).compile(saver)
    app.invoke({"messages": "Hi"}, CONFIG)
    assert turns(saver) == [("Hi", None), ("OK", 2)]
    app.invoke(Command(resume="Done"), CONFIG)
    assert turns(saver) == [("Hi", None), ("OK", None), ("Done", 2)]


def test_an_entrypoint_that_keeps_its_messages_is_a_chat(saver):
    @entrypoint(checkpointer=saver)
    def chat(said, *, previous=None):
        record_usage(input_tokens=len(said))
        return [*(previous or []), HumanMessage(said), AIMessage("OK")]

    for said in ("a", "bb"):
        chat.invoke(said, CONFIG)
    assert turns(saver) == [("a", None), ("OK", 1), ("bb", None), ("OK", 2)]


def test_plain_dicts_under_any_key_are_a_chat_and_other_lists_are_not(saver):
    class State(TypedDict):
        log: list
        history: Annotated[list, operator.add]

    call = {"id": "1", "function": {"name": "add", "arguments": "{}"}}
    said = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "3"},
    ]
    app = chain(State, a=lambda state: {}).compile(saver)
    app.invoke({"log": [{"role": "admin"}, "x"], "history": []}, CONFIG)
    assert conversation_of(read(saver)[1]) is None
    app.invoke({"history": said}, CONFIG)
    chat = conversation_of(read(saver)[1])
    assert [(call["name"], call["result"]) for call in chat.entries(0)[0][0]["calls"]] == [("add", "3")]
    assert chat.box() == {"key": "history", "takes": "message"}


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_checkpoint_names_the_keys_that_it_really_changed(saver, durability):
    long = "x" * 5000
    graph = chain(
        a=lambda state: {"value": long + "a"},
        same=lambda state: {"value": long + "a", "log": []},
        b=lambda state: {"value": long + "b"},
        c=lambda state: {"value": long + "c", "log": [1]},
        again=lambda state: {"value": long + "c", "log": []},
    )
    graph.compile(saver).invoke({"value": 0}, CONFIG, durability=durability)
    keys = [sorted(line.keys) for line in read(saver)[1].checkpoints()]
    assert keys[-5:] == (
        [["value"], [], ["value"], ["log", "value"], []] if durability == "sync" else [["log", "value"]]
    )


@pytest.mark.parametrize(
    ("before", "after", "marked"),
    [
        (
            "one\n" * 500 + "a cat\n" + "two\n" * 500,
            "one\n" * 500 + "a dog\n" + "two\n" * 500,
            ["cat", "dog"],
        ),
        ("a " + "word, " * 9000 + "b", "c " + "word, " * 9000 + "d", ["a", "c", "b", "d"]),
        ("a b", "a  b", [" ", "  "]),
        (1, 1.0, ["1", "1.0"]),
    ],
    ids=["lines", "one line", "spaces", "numbers"],
)
def test_only_what_differs_in_a_text_is_marked(before, after, marked):
    (change,) = changes(before, after)
    assert [text for kind, text in change["parts"] if kind in ("removed", "added")] == marked


def test_a_window_that_slides_is_one_removal_and_one_addition():
    found = changes([*range(100)], [*range(1, 101)])
    assert [(change["change"], change["index"]) for change in found] == [("removed", 0), ("appended", 99)]


def test_a_small_cost_is_not_shown_as_nothing():
    assert [_words.dollars(usd) for usd in (0.000027, 0.75, 0)] == ["$0.000027", "$0.7500", "$0.0000"]


def test_sends_that_carry_one_large_state_are_shown_by_what_differs():
    sent = [{"document": "x" * 5000, "part": part} for part in (1, 2)]
    assert [glimpse(input) for input in telling(sent)] == ["part: 1", "part: 2"]
