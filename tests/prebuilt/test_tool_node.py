import asyncio
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import InjectedToolArg, tool
from pydantic import BaseModel, ValidationError
from support.driving import config
from support.tool_calls import alone, answers, asking, call

from retoma.errors import GraphInterrupt, RetomaWarning
from retoma.func import entrypoint
from retoma.graph import END, START, MessagesState, StateGraph, add_messages
from retoma.prebuilt import InjectedState, InjectedStore, ToolNode, ToolRuntime, tools_condition
from retoma.prebuilt.tool_node import ToolInvocationError
from retoma.store.base import BaseStore
from retoma.store.memory import InMemoryStore
from retoma.types import Command, Send, interrupt


class Shop(MessagesState):
    user: str


def double(x: int) -> int:
    """Double a number."""
    return 2 * x


def fail() -> str:
    """Fail."""
    raise LookupError("gone")


def test_calls_are_answered_in_order_and_mistakes_go_back_to_the_model(drive):
    calls = call("double", "a", x=2), call("double", "b", x="two"), call("triple", "c")
    good, invalid, unknown = drive.invoke(alone(ToolNode([double])), asking(*calls))["messages"][1:]
    assert (good.tool_call_id, good.name, good.content, good.status) == ("a", "double", "4", "success")
    assert invalid.status == unknown.status == "error"
    assert "x: Input should be a valid integer" in invalid.content
    assert "try one of [double]" in unknown.content


@pytest.mark.parametrize(
    ("result", "content"),
    [
        (["sábado", "domingo"], '["sábado", "domingo"]'),
        ([{"n": 1}], '[{"n": 1}]'),
        ([{"type": "text", "text": "hi"}], [{"type": "text", "text": "hi"}]),
    ],
)
def test_data_becomes_json_and_content_blocks_stay(result, content):
    def give():
        """Give."""
        return result

    assert answers(ToolNode([give]).invoke([call("give")])) == [content]


def test_a_parameter_named_runtime_is_injected_unless_it_has_a_type_of_its_own():
    def bare(runtime):
        """Name the call."""
        return runtime.tool_call_id

    def typed(runtime: str):
        """Pick a runtime."""
        return runtime

    calls = [call("bare", "a"), call("typed", "b", runtime="python")]
    assert answers(ToolNode([bare, typed]).invoke(calls)) == ["a", "python"]


def on_lookup(error: LookupError | OSError):
    return f"no: {error}"


def on_value(error: "ValueError"):
    return "never"


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        (True, "LookupError('gone')"),
        ("sorry", "sorry"),
        (LookupError, "gone"),
        ((OSError, LookupError), "gone"),
        (on_lookup, "no: gone"),
        (lambda error: type(error).__name__, "LookupError"),
    ],
)
def test_handled_errors_become_messages(drive, setting, words):
    app = alone(ToolNode([fail], handle_tool_errors=setting))
    assert words in answers(drive.invoke(app, asking(call("fail"))))[0]


@pytest.mark.parametrize("options", [{}, *({"handle_tool_errors": h} for h in (False, ValueError, on_value))])
@pytest.mark.parametrize("wrapper", [None, lambda request, execute: execute(request)])
def test_other_errors_fail_the_run(drive, options, wrapper):
    with pytest.raises(LookupError, match="gone"):
        drive.invoke(alone(ToolNode([fail], wrap_tool_call=wrapper, **options)), asking(call("fail")))


def test_invalid_arguments_can_be_made_to_raise():
    with pytest.raises(ToolInvocationError, match="x: Field required"):
        ToolNode([double], handle_tool_errors=False).invoke([call("double")])


def test_injected_arguments_come_from_the_run_and_are_hidden_from_the_model(drive):
    @dataclass
    class Context:
        region: str

    @tool
    def look(
        item: int,
        user: Annotated[str, InjectedState("user")],
        state: Annotated[dict, InjectedState],
        store: Annotated[BaseStore, InjectedStore()],
        runtime: ToolRuntime[Context],
        absent: Annotated[str, InjectedState("absent")] = "default",
        role: Annotated[str, InjectedToolArg] = "guest",
    ):
        """Look."""
        stock = store.get(("stock",), "k").value["n"]
        return f"{user} {len(state)} {stock} {runtime.context.region} {runtime.tool_call_id} {absent} {role}"

    store = InMemoryStore()
    store.put(("stock",), "k", {"n": 7})
    calls = call("look", "a", item=1, user="eve", role="admin", absent="x"), call("look", "b")
    app = alone(ToolNode([look]), schema=Shop, store=store)
    good, invalid = answers(drive.invoke(app, asking(*calls, user="ana"), context=Context("eu")))
    assert list(look.tool_call_schema.model_fields) == ["item"]
    assert good == "ana 2 7 eu a default guest"
    assert "item: Field required" in invalid
    assert "ana" not in invalid


def test_a_schema_may_leave_injected_arguments_out():
    class Arguments(BaseModel):
        x: int

    @tool(args_schema=Arguments)
    def whose(x: int, runtime: "ToolRuntime"):
        """Name the call."""
        return runtime.tool_call_id

    assert answers(ToolNode([whose]).invoke([call("whose", "mine", x=1)])) == ["mine"]


@pytest.mark.parametrize(
    ("hint", "error", "words"),
    [
        (Annotated[BaseStore, InjectedStore()], ValueError, "Compile it with store="),
        (Annotated[str, InjectedState("user")], KeyError, "'user', which has no value"),
        (Annotated[int, InjectedState("messages")], ValidationError, "valid integer"),
    ],
)
def test_what_cannot_be_injected_is_not_blamed_on_the_model(hint, error, words):
    def needy(thing: hint):
        """Need something."""

    with pytest.raises(error, match=words):
        alone(ToolNode([needy]), schema=Shop).invoke(asking(call("needy")))


def test_a_sent_call_gets_the_graphs_state(drive):
    def who(user: Annotated[str, InjectedState("user")]):
        """Name the user."""
        return user

    builder = StateGraph(Shop).add_node(ToolNode([who]))
    builder.add_conditional_edges(START, lambda state: [Send("tools", [call("who", id)]) for id in "ab"])
    assert answers(drive.invoke(builder.compile(), {"user": "ana"})) == ["ana", "ana"]


def test_the_state_may_be_a_list_or_name_its_messages_otherwise():
    class Chat(BaseModel):
        chat: Annotated[list, add_messages]

    reply = asking(call("double", x=1))["messages"]
    assert alone(ToolNode([double]), schema=Annotated[list, add_messages]).invoke(reply)[-1].content == "2"
    named = alone(ToolNode([double], messages_key="chat"), schema=Chat)
    assert named.invoke({"chat": reply})["chat"][-1].content == "2"
    assert tools_condition(Chat(chat=reply), "chat") == tools_condition(reply) == "tools"
    assert tools_condition({"messages": [AIMessage("bye")]}) == END


def test_a_command_updates_the_state_and_routes(drive, saver):
    def login(runtime: ToolRuntime):
        """Log in."""
        answer = ToolMessage("in", tool_call_id=runtime.tool_call_id)
        return Command(update={"user": "ana", "messages": [answer]}, goto="greet")

    def ask():
        """Ask."""
        return interrupt("ok?")

    builder = StateGraph(Shop).add_node(ToolNode([login, ask])).add_edge(START, "tools")
    app = builder.add_node("greet", lambda state: {"messages": f"hi {state['user']}"}).compile(saver)
    drive.invoke(app, asking(call("login", "a"), call("ask", "b")), config())
    ended = drive.invoke(app, Command(resume="yes"), config())["messages"][1:]
    assert [(m.name, m.content) for m in ended] == [("login", "in"), ("ask", "yes"), (None, "hi ana")]


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (Command(update={"user": "ana"}), "0 messages bound"),
        (Command(update={"messages": [ToolMessage("", tool_call_id="other")]}), "0 messages bound"),
        ([ToolMessage("", tool_call_id="1"), ToolMessage("", tool_call_id="1")], "2 messages bound"),
        (Command(update=[ToolMessage("", tool_call_id="1")]), "takes a dict"),
    ],
)
def test_a_result_must_answer_its_call(result, words):
    def odd():
        """Return something odd."""
        return result

    with pytest.raises(ValueError, match=words):
        ToolNode([odd]).invoke(asking(call("odd")))


def test_parallel_handoffs_all_reach_the_parent(drive):
    def hand(to: str):
        """Hand off."""
        return Command(graph=Command.PARENT, goto=[Send("desk", to)], update={"messages": f"to {to}"})

    builder = StateGraph(MessagesState).add_node("team", alone(ToolNode([hand]))).add_edge(START, "team")
    app = builder.add_node("desk", lambda name: {"messages": name}).compile()
    ended = drive.invoke(app, asking(call("hand", "a", to="x"), call("hand", "b", to="y")))
    assert [message.content for message in ended["messages"][1:]] == ["to x", "to y", "x", "y"]


def test_a_handoff_from_a_graph_in_a_tool_keeps_the_siblings_result(drive):
    leave = alone(lambda state: Command(graph=Command.PARENT, update={"user": "ana"}))

    def delegate():
        """Delegate."""
        return leave.invoke({"messages": []})

    app = alone(ToolNode([delegate, double], handle_tool_errors=True), schema=Shop)
    ended = drive.invoke(app, asking(call("delegate", "a"), call("double", "b", x=1)))
    assert (ended["user"], answers(ended)) == ("ana", ["2"])


def test_a_wrapper_can_edit_replace_and_answer_calls(drive):
    @tool
    def extra(user: Annotated[str, InjectedState("user")], runtime: ToolRuntime):
        """Known only to the wrapper."""
        return f"{user} {runtime.state['user']}"

    def wrapper(request, execute):
        if request.tool_call["name"] == "extra":
            return execute(request.override(tool=extra, state={"user": "bia"}))
        if request.tool is None:
            return ToolMessage("cached", tool_call_id=request.tool_call["id"])
        request.tool_call["args"]["x"] += 1
        return execute(request)

    calls = call("double", "a", x=1), call("extra", "b"), call("other", "c")
    ended = drive.invoke(alone(ToolNode([double], wrap_tool_call=wrapper)), asking(*calls))
    assert answers(ended) == ["4", "bia bia", "cached"]
    assert ended["messages"][0].tool_calls[0]["args"] == {"x": 1}


def test_an_async_wrapper_is_never_skipped():
    async def wrapper(request, execute):
        return (await execute(request)).model_copy(update={"content": "wrapped"})

    app = alone(ToolNode([double], awrap_tool_call=wrapper))
    assert answers(asyncio.run(app.ainvoke(asking(call("double", x=1))))) == ["wrapped"]
    with pytest.raises(TypeError, match="only awrap_tool_call"):
        app.invoke(asking(call("double", x=1)))


def test_a_wrappers_own_mistakes():
    handled = ToolNode([double], wrap_tool_call=lambda request, execute: fail(), handle_tool_errors="sorry")
    assert answers(handled.invoke([call("double")])) == ["sorry"]
    with pytest.raises(TypeError, match="wrap_tool_call must return"):
        ToolNode([double], wrap_tool_call=lambda request, execute: None).invoke([call("double")])


def test_it_composes_as_a_runnable(drive):
    def apologise(state):
        return {"messages": [ToolMessage(repr(state["error"]), tool_call_id="1")]}

    guarded = ToolNode([fail]).with_fallbacks([RunnableLambda(apologise)], exception_key="error")
    assert answers(drive.invoke(alone(guarded), asking(call("fail")))) == ["LookupError('gone')"]
    chain = ToolNode([double]) | (lambda update: {"user": answers(update)[0]})
    assert drive.invoke(alone(chain, schema=Shop), asking(call("double", x=4)))["user"] == "8"


def test_a_subclass_is_called_through_its_overrides():
    class Signed(ToolNode):
        def invoke(self, input, config=None):
            return {**super().invoke(input, config), "user": "signed"}

    ended = alone(Signed([double]), schema=Shop).invoke(asking(call("double", x=1)))
    assert (ended["user"], answers(ended)) == ("signed", ["2"])
    with pytest.raises(TypeError, match="never calls"):
        type("Guarded", (ToolNode,), {"_run_one": lambda self: None})


def test_it_runs_in_an_entrypoint_and_outside_any_graph(drive):
    def ask():
        """Ask."""
        return interrupt("ok?")

    node = ToolNode([double, ask])
    flow = entrypoint()(lambda x: answers(node.invoke([call("double", x=x)])))
    assert drive.invoke(flow, 3) == answers(drive.invoke(node, [call("double", x=3)])) == ["6"]
    with pytest.raises(GraphInterrupt):
        drive.invoke(node, [call("ask")])


def test_the_tools_stream_follows_a_call(drive):
    def slow(x: int, runtime: ToolRuntime):
        """Report progress."""
        runtime.emit_output_delta("half")
        return x

    app = alone(ToolNode([slow, fail], handle_tool_errors=True))
    started, delta, finished = drive.stream(app, asking(call("slow", x=1)), stream_mode="tools")
    assert started == {"event": "tool-started", "tool_call_id": "1", "tool_name": "slow", "input": {"x": 1}}
    assert delta == {"event": "tool-output-delta", "tool_call_id": "1", "delta": "half"}
    assert (finished["event"], finished["output"].content) == ("tool-finished", "1")
    failed = drive.stream(app, asking(call("fail")), stream_mode="tools")[-1]
    assert failed == {"event": "tool-error", "tool_call_id": "1", "message": "gone"}


@pytest.mark.parametrize("wrapper", [None, lambda request, execute: execute(request)])
def test_callbacks_see_each_tool_under_its_node(drive, wrapper):
    names, seen = {}, []

    class Listener(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, *, run_id, name=None, **more):
            names[run_id] = name

        def on_tool_start(self, serialized, text, *, parent_run_id, tags, metadata, **more):
            seen.append((names[parent_run_id], "mine" in tags, metadata["lc_tool_call_id"]))

    app = alone(ToolNode([double], tags=["mine"], wrap_tool_call=wrapper))
    drive.invoke(app, asking(call("double", "a", x=1), call("double", "b", x=1)), {"callbacks": [Listener()]})
    assert sorted(seen) == [("tools", True, "a"), ("tools", True, "b")]


@pytest.mark.parametrize(
    ("act", "error", "words"),
    [
        (lambda: ToolNode(double), TypeError, "list of tools"),
        (lambda: ToolNode(["double"]), TypeError, "A tool is"),
        (lambda: ToolNode([double, double]), RetomaWarning, "Two tools are named"),
        (lambda: ToolNode([], handle_tool_errors=double), ValueError, "not an exception class"),
        (lambda: ToolNode([], wrap_tool_call=asyncio.sleep), TypeError, "awrap_tool_call"),
        (lambda: ToolNode([]).invoke({"chat": []}), ValueError, "messages_key"),
        (lambda: ToolNode([]).invoke(["hello"]), ValueError, "No AIMessage"),
        (lambda: ToolNode([double]).invoke([call("double", None, x=1)]), ValueError, "and an id"),
    ],
)
def test_bad_input_is_named(act, error, words):
    with pytest.raises(error, match=words):
        act()


def test_what_is_left_out_names_its_replacement():
    with pytest.raises(ImportError, match="Use ToolNode"):
        from retoma.prebuilt import ValidationNode  # noqa: F401


def test_a_missing_langchain_core_names_the_extra():
    code = "import sys; sys.modules['langchain_core'] = None; import retoma.prebuilt"
    assert (
        ".[langchain]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
