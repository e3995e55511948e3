"""A thread's event stream and its commands, its own stream, and the modes that only the server has."""

import asyncio
import json
from itertools import islice

import pytest
from langchain_core.messages import AIMessage
from support.chats import AGENT, CROWDED, say, text_of
from support.serving import Server

from retoma._runs.streaming.message_blocks import MessageBlocks

pytestmark = pytest.mark.filterwarnings("ignore:`client.threads.stream")

APPROVE = {"decisions": [{"type": "approve"}]}
CHANNELS = ["values", "updates", "messages", "tools", "lifecycle", "input", "checkpoints", "tasks", "custom"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("chat"), AGENT, CROWDED) as server:
        yield server
        assert "Traceback" not in server.log, server.log


def send(server, thread, method, **params):
    return server.http.post(
        f"/threads/{thread}/commands", json={"id": 7, "method": method, "params": params}
    ).json()


def start(server, thread, said):
    return send(server, thread, "run.start", assistant_id="agent", input=say(said))["result"]["run_id"]


def heard(server, thread, channels=CHANNELS, **more):
    """The events up to the end of a run."""
    events = []
    with server.http.stream(
        "POST", f"/threads/{thread}/stream/events", json={"channels": channels, **more}
    ) as reply:
        for line in reply.iter_lines():
            if line.startswith("data: "):
                events.append(event := json.loads(line[6:]))
                is_root = event["method"] == "lifecycle" and not event["params"]["namespace"]
                if is_root and event["params"]["data"]["event"] != "running":
                    break
    return events


def data_of(events, method):
    return [event["params"]["data"] for event in events if event["method"] == method]


def test_the_client_streams_a_tool_call_and_answers_its_question(server):
    async def chat():
        async with server.async_client() as client, client.threads.stream(assistant_id="agent") as thread:
            await thread.run.start(input=say("pay"))
            (message,) = [message async for message in thread.messages]
            (call,) = (await message.output).tool_calls
            assert (call["name"], call["args"]) == ("pay", {"amount": 5})
            assert thread.interrupts[0]["value"]["action_requests"][0]["name"] == "pay"
            await thread.run.respond(APPROVE)
            (used,) = [used async for used in thread.tool_calls]
            assert (await used.output)["content"] == "paid 5"
            assert (await thread.output)["messages"][-1]["content"] == "I heard: paid 5"

    asyncio.run(asyncio.wait_for(chat(), 60))


def test_each_session_on_a_thread_gets_the_output_of_its_own_run(server, name):
    for said in ("first", "second"):
        with server.client.threads.stream(name, assistant_id="agent") as thread:
            thread.run.start(input=say(said))
            assert ["".join(message.text) for message in thread.messages] == [f"I heard: {said}"]
            assert thread.output["messages"][-1]["content"] == f"I heard: {said}"


def test_a_subscriber_goes_on_after_any_event_and_into_the_next_run(server, name):
    start(server, name, "pay")
    first = heard(server, name)
    numbers = [event["seq"] for event in first]
    assert numbers == sorted({*numbers})
    for index in range(0, len(first) - 1, 3):
        assert heard(server, name, since=numbers[index]) == first[index + 1 :]
    (question,) = data_of(first, "input.requested")
    answer = {"interrupt_id": question["interrupt_id"], "namespace": [], "response": APPROVE}
    assert send(server, name, "input.respond", **answer)["type"] == "success"
    second = heard(server, name, since=numbers[-1])
    assert second == heard(server, name)  # which starts at the latest run
    assert data_of(second, "input.answered") == [{"interrupt_ids": [question["interrupt_id"]]}]
    assert [data["event"] for data in data_of(second, "lifecycle")] == ["running", "completed"]
    (progress,) = data_of(heard(server, name, ["custom:progress", "lifecycle"]), "custom")
    assert progress["paying"] == progress["payload"]["paying"] == 5
    assert send(server, name, "input.respond", **answer)["error"] == "no_such_interrupt"

    state = send(server, name, "state.get", namespace=[], keys=["messages"])["result"]
    assert state["values"] == {"messages": data_of(second, "values")[-1]["messages"]}
    (latest,) = send(server, name, "state.listCheckpoints", limit=1)["result"]["checkpoints"]
    assert latest["id"] == state["checkpoint"]["id"] == data_of(second, "checkpoints")[-1]["id"]


@pytest.mark.parametrize(("given", "reply"), [(APPROVE, "paid 5"), (say("never mind"), "never mind")])
def test_a_start_on_a_paused_thread_answers_only_with_what_cannot_be_input(server, name, given, reply):
    server.client.runs.join(name, start(server, name, "pay"))
    run = send(server, name, "run.start", assistant_id="agent", input=given)["result"]["run_id"]
    assert server.client.runs.join(name, run)["messages"][-1]["content"] == f"I heard: {reply}"


def test_a_subagent_has_its_own_namespace_and_names_the_call_that_started_it(server, name):
    start(server, name, "ask")
    events = heard(server, name)
    _, started, ended, _ = (event["params"] for event in events if event["method"] == "lifecycle")
    cause = {"type": "toolCall", "tool_call_id": "call-1"}
    assert started["data"] == {"event": "started", "graph_name": "expert", "cause": cause}
    assert (ended["data"]["event"], ended["namespace"]) == ("completed", started["namespace"])
    at_root = heard(server, name, namespaces=[[]], depth=0)
    assert at_root == [event for event in events if not event["params"]["namespace"]] != events


def test_parallel_messages_are_told_apart_and_one_that_broke_off_is_closed(server, name):
    async def texts():
        async with (
            server.async_client() as client,
            client.threads.stream(name, assistant_id="crowded") as thread,
        ):
            await thread.run.start(input=say("go"))
            messages = [message async for message in thread.messages]
            return [await message.text for message in messages]

    said = asyncio.run(asyncio.wait_for(texts(), 60))
    assert sorted(said) == ["I", "I heard: left side", "I heard: right side"]
    events = [event["params"] for event in heard(server, name) if event["method"] == "messages"]
    assert len({(event["node"], event["data"]["message_id"]) for event in events}) == 3
    assert len({event["node"] for event in events}) == 3


def test_a_cancelled_run_ends_its_subscribers_wait(server, name):
    with server.client.threads.stream(name, assistant_id="agent") as thread:
        server.client.runs.cancel(name, thread.run.start(input=say(f"hold {name}"))["run_id"])
        with pytest.raises(RuntimeError, match="cancelled"):
            _ = thread.output
    assert heard(server, name)[-1]["params"]["data"]["event"] == "interrupted"


@pytest.mark.parametrize(
    ("method", "params", "code", "words"),
    [
        ("run.stop", {}, "unknown_command", "run.start"),
        ("run.start", {}, "invalid_argument", "params.assistant_id"),
        ("run.start", {"assistant_id": "agent", "input": {}, "colour": 1}, "not_supported", "colour"),
        ("input.respond", {"responses": []}, "invalid_argument", "params.responses"),
    ],
)
def test_a_bad_command_says_what_is_wrong(server, name, method, params, code, words):
    reply = send(server, name, method, **params)
    assert (reply["type"], reply["id"], reply["error"]) == ("error", 7, code)
    assert words in reply["message"]
    assert (
        server.http.post(f"/threads/{name}/stream/events", json={"channels": ["gossip"]}).status_code == 422
    )


def test_a_threads_own_stream_has_each_run_in_turn(server, name):
    def run(said):
        modes = ["messages-tuple"]
        made = server.client.runs.create(
            name, "agent", input=say(said), stream_mode=modes, if_not_exists="create"
        )
        return made["run_id"]

    def one_run(stream):
        parts = [next(stream)]
        while parts[-1].event != "metadata" or parts[-1].data.get("status") != "run_done":
            parts.append(next(stream))
        return parts

    run("a")
    stream = server.client.threads.join_stream(name, last_event_id="-")
    first = one_run(stream)
    run_id = run("b")
    second = one_run(stream)
    assert (text_of(first), text_of(second), second[0].data["run_id"]) == ("I heard: a", "I heard: b", run_id)
    rest = first[2:] + second
    assert list(islice(server.client.threads.join_stream(name, last_event_id=first[1].id), len(rest))) == rest

    modes = ["lifecycle", "state_update"]
    stream = server.client.threads.join_stream(name, last_event_id=first[-1].id, stream_mode=modes)
    assert [part.event for part in one_run(stream)] == ["metadata", "metadata"]
    server.client.threads.update_state(name, say("edited"), as_node="model")
    update = next(stream)
    assert (update.event, update.data["values"]["messages"][-1]["content"]) == ("state_update", "edited")


def test_the_modes_events_tools_and_lifecycle(server, name):
    ask = {"input": say("ask"), "stream_mode": ["events", "tools", "lifecycle"], "if_not_exists": "create"}
    parts = list(server.client.runs.stream(name, "agent", **ask))
    events = [part.data for part in parts if part.event == "events"]
    assert (events[0]["event"], events[-1]["event"]) == ("on_chain_start", "on_chain_end")
    assert events[0]["run_id"] == events[-1]["run_id"]
    tokens = [
        event["data"]["chunk"]["content"] for event in events if event["event"] == "on_chat_model_stream"
    ]
    assert "".join(tokens) == "I heard: why" + "I heard: I heard: why"
    tools = [
        (part.data["event"], part.data["name"], part.data["toolCallId"])
        for part in parts
        if part.event == "tools"
    ]
    assert tools == [("on_tool_start", "consult", "call-1"), ("on_tool_end", "consult", "call-1")]
    subgraphs = [part.data for part in parts if part.event.startswith("lifecycle|tools:")]
    assert [(data["event"], data["tool_call_id"]) for data in subgraphs] == [
        ("started", "call-1"),
        ("completed", "call-1"),
    ]


def test_a_run_that_another_route_started_shows_its_tokens(server, name):
    more = {"stream_mode": ["messages-tuple", "tasks"], "if_not_exists": "create"}
    server.client.runs.create(name, "agent", input=say("pay"), **more)
    events = heard(server, name)
    (block,) = [
        data["content"] for data in data_of(events, "messages") if data["event"] == "content-block-finish"
    ]
    assert (block["name"], block["args"]) == ("pay", {"amount": 5})
    numbers = [event["seq"] for event in events]
    assert numbers == sorted(set(numbers))
    tasks = [event for event in events if event["method"] == "tasks"]
    assert tasks and tasks == [
        one for one in heard(server, name, ["tasks", "lifecycle"]) if one["method"] == "tasks"
    ]


def test_a_run_is_shown_as_a_tree_and_forked(server, name):
    def tree(**params):
        return send(server, name, "agent.getTree", **params)["result"]["tree"]

    server.client.runs.join(name, first := start(server, name, "ask"))
    (expert,) = tree()["children"]
    assert (tree()["status"], expert["graph_name"], expert["status"]) == ("completed", "expert", "completed")
    checkpoint = send(server, name, "state.get")["result"]["checkpoint"]["id"]
    server.client.runs.join(name, start(server, name, "pay"))
    assert (tree()["status"], tree(run_id=first)["status"]) == ("interrupted", "completed")

    forked = send(server, name, "state.fork", checkpoint_id=checkpoint, input=say("other"))["result"]
    said = [message["content"] for message in server.client.runs.join(**forked)["messages"]]
    assert said[0] == "ask" and said[-1] == "I heard: other" and "pay" not in said
    assert send(server, name, "input.inject")["error"] == "not_supported"


def test_a_message_with_no_text_is_streamed_only_if_a_model_made_it():
    call = AIMessage("", id="m", tool_calls=[{"id": "c", "name": "pay", "args": {}}])
    assert not list(MessageBlocks().events((), call, {}))
    assert list(MessageBlocks().events((), call, {"ls_model_type": "chat"}))[-1]["event"] == "message-finish"
