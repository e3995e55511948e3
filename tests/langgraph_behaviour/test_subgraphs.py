"""Graphs inside graphs: state, pauses, handoffs and time travel."""

import asyncio
import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from support.driving import config

from retoma import START, Command, Send, StateGraph, interrupt
from retoma.errors import ParentCommand, RetomaError


class Order(TypedDict, total=False):
    item: str
    trail: Annotated[list, operator.add]


class Kitchen(TypedDict, total=False):
    item: str
    cooked: Annotated[int, operator.add]


def line(schema, **nodes):
    return StateGraph(schema).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def kitchen(calls, checkpointer=None):
    def chop(state):
        calls.append("chop")
        return {"cooked": 1}

    def season(state):
        return {"item": f"{state['item']} with {interrupt('Which spice?')} #{state['cooked']}"}

    return line(Kitchen, chop=chop, season=season).compile(checkpointer)


@pytest.mark.parametrize("called", [False, True], ids=["as a node", "inside a node"])
@pytest.mark.parametrize(("mode", "chops", "second"), [(None, 2, 1), (True, 2, 2), (False, 4, 1)])
def test_the_three_checkpointer_modes(drive, saver, called, mode, chops, second):
    calls = []
    inner = kitchen(calls, mode)
    node = (lambda state: {"item": inner.invoke({"item": state["item"]})["item"]}) if called else inner
    app = line(Order, cook=node).compile(saver)
    served = []
    for item in ("rice", "beans"):
        assert drive.invoke(app, {"item": item}, config())["__interrupt__"][0].value == "Which spice?"
        served.append(drive.invoke(app, Command(resume="cumin"), config())["item"])
    assert served == ["rice with cumin #1", f"beans with cumin #{second}"]
    assert len(calls) == chops


def test_nested_state_can_be_read_and_edited(drive, saver):
    app = line(Order, cook=kitchen([])).compile(saver)
    drive.invoke(app, {"item": "rice"}, config())
    (task,) = drive.state(app, config()).tasks
    assert task.state["configurable"]["checkpoint_ns"] == f"cook:{task.id}"
    inner = drive.state(app, config(), subgraphs=True).tasks[0].state
    assert (inner.values, inner.next) == ({"item": "rice", "cooked": 1}, ("season",))
    assert drive.state(app, task.state).values == inner.values
    drive.update(app, inner.config, {"item": "corn"})
    assert drive.invoke(app, Command(resume="salt"), config())["item"] == "corn with salt #1"
    assert [s.next for s in drive.history(app, task.state)] == [
        (),
        ("season",),
        ("season",),
        ("chop",),
        (START,),
    ]


def test_time_travel_into_a_finished_subgraph_keeps_its_earlier_steps(drive, saver):
    calls = []
    app = line(Order, cook=kitchen(calls), serve=lambda state: {"trail": [state["item"]]}).compile(saver)
    drive.invoke(app, {"item": "rice"}, config())
    asking = drive.state(app, config(), subgraphs=True).tasks[0].state.config
    drive.invoke(app, Command(resume="cumin"), config())
    assert "__interrupt__" in drive.invoke(app, None, asking)
    assert drive.invoke(app, Command(resume="mint"), config())["trail"] == ["rice with mint #1"]
    assert calls == ["chop"]


def test_every_parallel_handoff_reaches_the_parent(drive, saver):
    inner = StateGraph(Order).add_node(
        "pick", lambda to: Command(graph=Command.PARENT, goto=to, update={"trail": [to]})
    )
    inner.add_conditional_edges(START, lambda state: [Send("pick", "bar"), Send("pick", "grill")])
    builder = line(Order, route=inner.compile())
    for name in ("bar", "grill"):
        builder.add_node(name, lambda state, name=name: {"trail": [f"{name} ran"]})
    trail = drive.invoke(builder.compile(saver), {"item": "x"}, config())["trail"]
    assert trail == ["bar", "grill", "bar ran", "grill ran"]


def test_a_handoff_with_no_parent_reaches_the_caller(drive):
    app = line(Order, leave=lambda state: Command(graph=Command.PARENT, goto="x")).compile()
    with pytest.raises(ParentCommand) as raised:
        drive.invoke(app, {"item": "x"})
    assert raised.value.args[0].goto == "x"


def test_calls_from_threads_find_their_own_results_in_any_order(saver):
    calls, orders = [], [["rice", "beans"], ["beans", "rice"]]
    inner = line(Kitchen, boil=lambda s: calls.append(s["item"]) or {"item": s["item"].upper()}).compile()

    def cook(state, config):
        with ThreadPoolExecutor(1) as pool:
            items = orders.pop(0)
            dishes = dict(
                zip(items, pool.map(lambda i: inner.invoke({"item": i}, config)["item"], items), strict=True)
            )
        interrupt("Serve?")
        return {"trail": [dishes]}

    app = line(Order, cook=cook).compile(saver)
    app.invoke({"item": ""}, config())
    assert app.invoke(Command(resume=True), config())["trail"] == [{"rice": "RICE", "beans": "BEANS"}]
    assert calls == ["rice", "beans"]


def test_a_subgraph_with_one_state_refuses_a_second_caller(drive, saver):
    builder = StateGraph(Order).add_node("cook", kitchen([], True))
    builder.add_conditional_edges(START, lambda state: [Send("cook", {"item": i}) for i in "ab"])
    with pytest.raises(RetomaError, match="at once"):
        drive.invoke(builder.compile(saver), {"item": ""}, config())


def test_a_graph_with_its_own_thread_is_a_run_of_its_own(drive, saver):
    diary = line(Order, note=lambda state: {"trail": [state["item"]]}).compile(saver)
    app = line(Order, work=lambda state: {"item": diary.invoke(state, config("diary"))["item"]}).compile(
        saver
    )
    drive.invoke(app, {"item": "one"}, config())
    assert diary.get_state(config("diary")).values["trail"] == ["one"]


@pytest.mark.parametrize("how", ["node", "invoked", "streamed"])
def test_a_subgraphs_chunks_keep_to_its_output_schema_unless_it_is_streamed(drive, how):
    builder = StateGraph(Kitchen, output_schema=TypedDict("Served", {"item": str}))
    builder.add_sequence(
        [("cook", lambda _: {"cooked": 1}), ("serve", lambda _: {"cooked": 1, "item": "pie"})]
    )
    inner = builder.add_edge(START, "cook").compile()
    node = {
        "node": inner,
        "invoked": lambda _: inner.invoke({}),
        "streamed": lambda _: [*inner.stream({})] and {},
    }
    app = line(Order, kitchen=node[how]).compile()
    chunks = drive.stream(app, {}, stream_mode=["values", "updates"], subgraphs=True)
    shown = [chunk for namespace, _, chunk in chunks if namespace]
    if how == "streamed":
        assert shown[-1] == {"item": "pie", "cooked": 2}
    else:
        assert shown == [{"cook": None}, {"serve": {"item": "pie"}}, {"item": "pie"}]


def test_a_node_that_returns_nothing_still_has_its_chunk_among_the_events():
    async def chunks():
        events = line(Order, idle=lambda _: None).compile().astream_events({}, version="v2")
        return [e["data"] async for e in events if (e["event"], e["name"]) == ("on_chain_stream", "idle")]

    assert asyncio.run(chunks()) == [{"chunk": None}]
