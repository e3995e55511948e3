"""What runs next: edges, joins, routers, Sends, Commands and the recursion limit."""

from typing import Literal

import pytest
from support.driving import config
from support.small_graphs import Logged, chain, fails_once, nodes, says, side_by_side, talkers

from retoma.errors import GraphRecursionError, InvalidUpdateError, RetomaWarning
from retoma.graph import END, START
from retoma.managed import IsLastStep, RemainingSteps
from retoma.types import Command, Send


@pytest.fixture(params=[None, "*"], ids=["straight", "stepwise"])
def log_of(request, drive, saver):
    """Runs a graph in one go, or reloaded from the journal before every step."""

    def run(graph):
        app = graph.compile(saver, interrupt_before=request.param)
        result = drive.invoke(app, {}, config())
        while (state := drive.state(app, config())).next:
            result = drive.invoke(app, None, config())
        assert state.values == result
        return "".join(result["log"])

    return run


def uneven(**options):
    """START leads to a and b, and b to c. Nothing leads to z yet."""
    graph = side_by_side(**talkers("ab")).add_node("c", says("c")).add_edge("b", "c")
    return graph.add_node("z", says("z"), **options)


def test_separate_edges_run_a_node_once_for_each_step(log_of):
    assert log_of(uneven().add_edge("a", "z").add_edge("c", "z")) == "abczz"


def test_a_join_waits_for_all_its_sources(log_of):
    assert log_of(uneven().add_edge(["a", "c"], "z")) == "abcz"


def test_a_deferred_node_waits_for_unrelated_branches(log_of):
    graph = uneven(defer=True).add_node("d", says("d")).add_edge("c", "d")
    assert log_of(graph.add_edge("a", "z").add_edge("c", "z")) == "abcdz"


def test_a_join_into_a_deferred_node(log_of):
    assert log_of(uneven(defer=True).add_edge(["a", "b"], "z")) == "abcz"


def test_a_join_in_a_cycle_starts_afresh(log_of):
    graph = uneven().add_edge(["a", "c"], "z")
    assert (
        log_of(graph.add_conditional_edges("z", lambda s: ["a", "b"] if len(s["log"]) < 5 else END))
        == "abcz" * 2
    )


def test_a_join_that_never_fires_warns(log_of):
    with pytest.warns(RetomaWarning, match="'z'.*waits for 'never'"):
        assert log_of(uneven().add_node("never", says("n")).add_edge(["a", "never"], "z")) == "abc"


def test_a_router_may_use_a_map_and_choose_several(log_of):
    graph = nodes(**talkers("abc")).add_conditional_edges(
        START, lambda _: [3, True], {True: "a", 2: "b", 3: "c"}
    )
    assert log_of(graph) == "ac"


def test_nodes_write_by_name_and_then_sends_as_sent(log_of):
    graph = nodes(each=lambda arg: {"log": [arg]}, **talkers("zy"), gather=says("!")).add_edge(
        "each", "gather"
    )
    graph.add_conditional_edges(START, lambda _: [*(Send("each", c) for c in "lkjihgfedcbaa"), "z", "y"])
    assert log_of(graph) == "yzlkjihgfedcbaa!"


def test_no_sends_end_the_branch(log_of):
    graph = chain(a=says("a")).add_sequence(list(talkers("bc").items()))
    assert log_of(graph.add_conditional_edges("a", lambda _: [], ["b"])) == "a"


@pytest.mark.parametrize(("goto", "log"), [("c", "abc"), (END, "ab"), (["c", Send("c", 0)], "abcc")])
def test_a_command_adds_to_the_edges(goto, log, log_of):
    graph = chain(a=lambda _: Command(update={"log": ["a"]}, goto=goto), b=says("b"))
    assert log_of(graph.add_node("c", says("c"))) == log


def test_a_node_may_return_several_commands(log_of):
    graph = chain(a=lambda _: [Command(update={"log": ["1"]}), Command(update={"log": ["2"]}, goto="b")])
    assert log_of(graph.add_node("b", says("b"))) == "12b"


def test_a_command_as_input_adds_to_what_is_pending(drive, saver):
    app = chain(**talkers("ab")).add_node("c", says("c")).compile(saver, interrupt_before=["b"])
    drive.invoke(app, {}, config())
    assert drive.invoke(app, Command(update={"log": ["!"]}, goto="c"), config()) == {"log": list("a!bc")}


def hinted(state) -> Literal["nowhere"]: ...
def commanding(state) -> Command[Literal["nowhere"]]: ...


@pytest.mark.parametrize(
    "mistake",
    [
        lambda graph: graph.add_edge("a", "nowhere"),
        lambda graph: graph.add_edge("nowhere", "a"),
        lambda graph: graph.add_edge(["a", "nowhere"], "a"),
        lambda graph: graph.add_conditional_edges("a", says("a"), ["nowhere"]),
        lambda graph: graph.add_conditional_edges("a", hinted),
        lambda graph: graph.add_node(commanding),
        lambda graph: graph.compile(interrupt_after=["nowhere"]),
    ],
)
def test_targets_are_checked_by_compile(mistake):
    with pytest.raises(ValueError, match="nowhere"):
        mistake(chain(a=says("a"))).compile()


@pytest.mark.parametrize("target", ["nowhere", Send("nowhere", 1)])
@pytest.mark.parametrize("by_router", [True, False])
def test_an_unknown_target_names_the_node_and_the_valid_ones(target, by_router, drive, saver):
    graph = chain(first=says("a") if by_router else lambda _: Command(goto=target), second=says("b"))
    if by_router:
        graph.add_conditional_edges("first", lambda _: target)
    with pytest.raises(InvalidUpdateError, match=r"'first'.*'nowhere'.*'second'"):
        drive.invoke(graph.compile(saver), {}, config())


@pytest.mark.parametrize("shape", [chain, side_by_side])
def test_a_failed_router_runs_again_without_its_node(shape, drive, saver):
    calls = []
    graph = shape(**talkers("ab", calls)).add_node("c", says("c"))
    app = graph.add_conditional_edges("b", fails_once(lambda _: Send("c", 0))).compile(saver)
    with pytest.raises(ConnectionError):
        drive.invoke(app, {}, config())
    assert drive.invoke(app, None, config()) == {"log": list("abc")}
    assert sorted(calls) == ["a", "b"]


def test_the_recursion_limit_stops_a_run_that_can_go_on(drive, saver):
    calls = []
    app = chain(**talkers("abc", calls)).compile(saver)
    assert drive.invoke(app, {}, config("enough", recursion_limit=4)) == {"log": list("abc")}
    with pytest.raises(GraphRecursionError, match="'c'"):
        drive.invoke(app, {}, config(recursion_limit=2))
    assert drive.invoke(app, None, config(recursion_limit=2)) == {"log": list("abc")}
    assert calls == list("abcabc")


def test_nodes_can_see_the_limit_coming(drive, saver):
    class State(Logged):
        left: RemainingSteps
        last: IsLastStep

    graph = chain(State, a=lambda s: Command(update={"log": [s["left"]]}, goto=END if s["last"] else "a"))
    assert drive.invoke(graph.compile(saver), {}, config(recursion_limit=4)) == {"log": [3, 2, 1]}


def test_streams_of_values_and_updates(drive, saver):
    app = chain(a=says("a"), quiet=lambda _: None, b=says("b")).compile(saver)
    assert drive.stream(app, {"log": []}, config()) == [
        {"a": {"log": ["a"]}},
        {"quiet": None},
        {"b": {"log": ["b"]}},
    ]
    values = drive.stream(app, {"log": []}, config("other"), stream_mode="values")
    assert values == [{"log": []}, {"log": ["a"]}, {"log": ["a", "b"]}]
