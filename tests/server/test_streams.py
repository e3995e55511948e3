"""Server-sent events: what they hold, their order, and rejoining."""

import runpy
from pathlib import Path

import pytest
from langgraph_sdk.errors import UnprocessableEntityError

import retoma
from retoma.checkpoint.memory import InMemorySaver
from retoma.types import Command

MODES = ["values", "updates", "custom"]


def stream(api, graph, thread, **more):
    parts = list(api.client.runs.stream(thread, graph, if_not_exists="create", **more))
    assert parts[0].event == "metadata"
    return parts[1:]


def comparable(event, data):
    """Without the ids, which differ from thread to thread."""
    if isinstance(data, dict) and "__interrupt__" in data:
        asked = [q["value"] if isinstance(q, dict) else q.value for q in data["__interrupt__"]]
        data = {**data, "__interrupt__": asked}
    return [part.partition(":")[0] for part in event.split("|")], data


@pytest.mark.parametrize(
    ("graph", "input", "answer"),
    [("plain", {"log": [0]}, None), ("approval", {"log": [0]}, "yes"), ("functional", 3, None)],
)
def test_events_are_those_of_the_graphs_own_stream(api, name, graph, input, answer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    local = runpy.run_path(str(Path(__file__).with_name("served_flows.py")))[graph]
    local = (local.compile() if hasattr(local, "add_node") else local).copy({"checkpointer": InMemorySaver()})
    turns = [(input, {"input": input}), (Command(resume=answer), {"command": {"resume": answer}})]
    for given, body in turns[: 2 if answer else 1]:
        expected = [
            comparable(*chunk) for chunk in local.stream(given, {"thread_id": "1"}, stream_mode=MODES)
        ]
        parts = stream(api, graph, name, stream_mode=MODES, **body)
        assert [comparable(part.event, part.data) for part in parts] == expected


def test_a_subgraphs_events_carry_its_namespace(sqlite_server, name):
    stream(sqlite_server, "nested", name, input={})
    parts = stream(
        sqlite_server, "nested", name, command={"resume": "yes"}, stream_mode="updates", stream_subgraphs=True
    )
    assert [comparable(part.event, part.data) for part in parts] == [
        (["updates", "inner"], {"ask": {"log": ["yes"]}}),
        (["updates"], {"inner": {"log": ["a", "yes"]}}),
    ]


def test_tokens_come_before_the_update_that_holds_their_message(sqlite_server, name):
    input = {"messages": [{"role": "user", "content": "hi"}]}
    *tokens, update = stream(
        sqlite_server, "chat", name, input=input, stream_mode=["messages-tuple", "updates"]
    )
    assert "".join(part.data[0]["content"] for part in tokens) == "hello there"
    assert tokens[0].data[1]["langgraph_node"] == "reply"
    (message,) = update.data["reply"]["messages"]
    assert (message["type"], message["content"], message["tool_calls"]) == ("ai", "hello there", [])
    first, *_, last = stream(sqlite_server, "chat", name, input=input, stream_mode="messages")
    assert (first.event, last.event) == ("messages/metadata", "messages/partial")
    assert last.data[0]["content"] == "hello there"


def test_tasks_checkpoints_and_an_error_are_streamed(sqlite_server, name):
    *parts, last = stream(
        sqlite_server, "flaky", name, input={"name": name}, stream_mode=["tasks", "checkpoints", "debug"]
    )
    assert {part.event for part in parts} == {"tasks", "checkpoints", "debug"}
    assert (last.event, last.data) == ("error", {"error": "ValueError", "message": "not yet"})


def test_a_stream_is_rejoined_after_any_event_with_nothing_lost_or_repeated(api, name):
    whole = stream(api, "approval", name, input={}, stream_mode=MODES)
    run = api.client.runs.list(name)[0]["run_id"]
    stream(api, "approval", name, command={"resume": "yes"})
    for index, part in enumerate(whole):
        assert list(api.client.runs.join_stream(name, run, last_event_id=part.id)) == whole[index + 1 :]
    only = api.client.runs.join_stream(name, run, stream_mode="updates")
    assert [part.event for part in only] == ["metadata", "updates", "updates"]
    for wrong in ({"last_event_id": "yesterday"}, {"stream_mode": "debug"}):
        with pytest.raises(UnprocessableEntityError):
            list(api.client.runs.join_stream(name, run, **wrong))


def test_a_pruned_run_says_so_rather_than_seem_empty(sqlite_server, name):
    for _ in range(2):
        stream(sqlite_server, "plain", name, input={})
    with retoma.open_checkpointer(sqlite_server.db) as saver:
        saver.prune([name])
    run = sqlite_server.client.runs.list(name)[-1]["run_id"]
    assert list(sqlite_server.client.runs.join_stream(name, run))[-1].data["error"] == "RunGoneError"
    assert sqlite_server.client.runs.join(name, run)["__error__"]["error"] == "RunGoneError"
