"""A thread that earlier code has left is migrated once, whole and rightly, or else refused and left alone."""

import dataclasses
import operator
import random
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel
from support.driving import config
from support.small_graphs import chain, fails_once, nodes, side_by_side

from retoma import START, Command, Send, StateGraph, effect, idempotency_key, register_type
from retoma._threads.catalog import Threads
from retoma.cache.memory import InMemoryCache
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import EffectMismatchError, MigrationError, NewerThreadError, RetomaWarning
from retoma.func import entrypoint, task
from retoma.graph import END
from retoma.types import CachePolicy, Migration, Overwrite, interrupt

Gathered = Annotated[list, operator.add]
Summed = Annotated[int, operator.add]
T = config()


def schema(**keys):
    return TypedDict("State", {"ok": int, **keys}, total=False)


Dollars = schema(dollars=int, paid=Gathered)
Cents = schema(cents=int, paid=Gathered)


def to_cents(state):
    state["paid"] = [100 * each for each in state.get("paid", [])]
    if "dollars" in state:
        state["cents"] = 100 * state.pop("dollars")
    return state


V2 = {"version": 2, "migrations": {1: to_cents}}


def ask(state):
    return {"ok": interrupt("?")}


def old_shop():
    return chain(Dollars, ask=ask, pay=lambda state: {"paid": [state["dollars"]]})


def new_shop():
    return chain(Cents, ask=ask, pay=lambda state: {"paid": [state["cents"]]})


def records(saver, thread="t"):
    return saver._backend.thread(thread).seq


def version_of(saver, thread="t"):
    return Threads(saver._backend).open(thread).graph_version


@pytest.fixture
def memory():
    return InMemorySaver()


@pytest.fixture
def paused(memory):
    old_shop().compile(memory).invoke({"dollars": 3, "paid": [1]}, T)
    return memory


def test_a_paused_thread_is_migrated_once_and_its_history_stays(drive, saver):
    old, new = old_shop().compile(saver), new_shop().compile(saver, **V2)
    (question,) = drive.invoke(old, {"dollars": 3, "paid": [1]}, T)["__interrupt__"]
    before = drive.history(old, T)
    assert drive.state(new, T).values == {"dollars": 3, "paid": [1]}  # reading migrates nothing
    assert version_of(saver) == 1

    done = {"ok": 1, "cents": 300, "paid": [100, 300]}
    assert drive.invoke(new, Command(resume={question.id: 1}), T) == done
    assert drive.invoke(new, None, T) == done
    after = drive.history(new, T)
    assert after[-len(before) :] == before
    assert [s.metadata["source"] for s in after].count("migration") == 1
    assert version_of(saver) == 2


def test_each_migration_runs_in_order_from_the_threads_own_version(memory):
    def at(version):
        steps = {n: lambda state, n=n: {"paid": [*state["paid"], n]} for n in range(1, version)}
        return chain(Cents, a=lambda _: None).compile(memory, version=version, migrations=steps)

    at(1).invoke({}, config("a"))
    at(3).invoke({}, config("b"))
    assert at(4).invoke({"paid": ["new"]}, config("a")) == {"paid": [1, 2, 3, "new"]}
    assert at(4).invoke(None, config("b")) == {"paid": [3]}


WAYS = {
    "resume": lambda app: app.invoke(Command(resume=1), T),
    "none": lambda app: app.invoke(None, T),
    "input": lambda app: app.invoke({"ok": 0}, T),
    "edit": lambda app: app.update_state(T, {"ok": 0}),
    "travel": lambda app: app.invoke(None, [*app.get_state_history(T)][-2].config),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(
    ("migrations", "words"),
    [
        ({1: to_cents, 2: lambda state: state["typo"]}, "from version 2 raised KeyError"),
        ({1: to_cents, 2: lambda state: None}, "returned a NoneType"),
        ({1: to_cents, 2: lambda state: {"cents": iter([])}}, "'cents' was given a value that cannot be"),
        ({1: to_cents}, "no migration from version 2"),
    ],
)
def test_a_failed_migration_changes_nothing(way, migrations, words, paused):
    before = records(paused)
    with pytest.raises(MigrationError, match=f"thread 't' from version 1 to version 3: .*{words}"):
        way(new_shop().compile(paused, version=3, migrations=migrations))
    assert records(paused) == before
    assert old_shop().compile(paused).invoke(Command(resume=1), T)["paid"] == [1, 3]


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_older_code_refuses_a_newer_thread(way, memory):
    new_shop().compile(memory, version=3).invoke({"cents": 1}, T)
    before = records(memory)
    with pytest.raises(NewerThreadError, match="'t' is at version 3, and this code is version 2"):
        way(new_shop().compile(memory, **V2))
    assert records(memory) == before


def test_an_edit_is_in_the_terms_of_the_new_version(paused):
    new = new_shop().compile(paused, **V2)
    new.update_state(T, {"paid": [5]})
    assert new.invoke(Command(resume=1, update={"cents": 7}), T)["paid"] == [100, 5, 7]


def test_going_back_migrates_the_new_branch_from_the_old_values(paused):
    new = new_shop().compile(paused, **V2)
    pause = new.get_state(T).config
    new.invoke(Command(resume=1), T)
    assert new.invoke(Command(resume=2), pause) == {"ok": 2, "cents": 300, "paid": [100, 300]}
    for past in [*new.get_state_history(T)]:  # the input's own checkpoint, and the migrations', included
        if "__interrupt__" in new.invoke(None, past.config):
            new.invoke(Command(resume=3), T)
        assert new.get_state(T).values["paid"] == [100, 300]


def test_a_fork_and_a_pruned_thread_keep_their_version(paused):
    old, new = old_shop().compile(paused), new_shop().compile(paused, **V2)
    pause = old.get_state(T).config
    new.invoke(None, T)
    early, late = new.fork(pause, thread_id="early"), new.fork(T, thread_id="late")
    paused.prune(["t"], strategy="keep_latest")
    assert old.invoke(Command(resume=1), early)["paid"] == [1, 3]
    for thread in (T, late):
        assert new.invoke(Command(resume=1), thread)["paid"] == [100, 300]


def test_a_breakpoint_a_join_and_an_effect_outlast_a_migration(memory):
    calls = []
    fetch = effect(lambda: calls.append("fetch"), name="fetch")

    def graph(state):
        made = nodes(state, a=lambda _: None, b=lambda _: None, c=lambda s: fetch() or ask(s))
        made.add_node("last", lambda _: {"paid": [0]})
        return made.add_edge(START, "a").add_edge(START, "b").add_edge("b", "c").add_edge(["a", "c"], "last")

    graph(Dollars).compile(memory).invoke({"dollars": 1}, T)
    new = graph(Cents).compile(memory, interrupt_before=["last"], **V2)
    new.invoke(Command(resume=1), T)
    newer = graph(Cents).compile(memory, interrupt_before=["last"], version=3, migrations={2: None})
    assert newer.invoke(None, T) == {"ok": 1, "cents": 100, "paid": [0]}
    assert calls == ["fetch"]


# Finished siblings


class Crash(BaseException):
    """Ends a run with no record of what its finished writes come to, as a kill does."""


def stop(how):
    return ask if how == "pause" else fails_once(lambda _: {"ok": 1}, Crash())


def scaled(value, by):
    if isinstance(value, Overwrite):
        return Overwrite(scaled(value.value, by))
    return [by * each for each in value] if isinstance(value, list) else by * value


@pytest.mark.parametrize("seed", range(60))
def test_finished_writes_end_as_if_the_new_code_had_made_them(seed, memory):
    pick = random.Random(seed)
    kinds = {"list": Gathered, "sum": Summed, "plain": int}
    how = pick.choice(["pause", "crash"])
    # After a crash nothing tells what a reducer that has gone would have made of numbers.
    moved = {name for name in kinds if pick.random() < 0.4 and (how, name) != ("crash", "sum")}
    writes = {node: {} for node in pick.sample("abyz", pick.randint(1, 3))}
    for written in writes.values():
        written |= pick.choice([{}, {"list": [pick.randint(1, 3)]}]) | {"sum": pick.randint(1, 3)}
    writes[pick.choice([*writes])] |= pick.choice([{"plain": 5}, {"list": Overwrite([9])}])
    writes["m"] = {"list": [7]}
    seen, stopping = [], stop(how)

    def renamed(values, by):
        return {k + "_" * (k in moved and by > 1): scaled(v, by) for k, v in values.items() if k in kinds}

    def graph(by, middle):
        def m(state):
            seen.append(dict(state))
            return middle(state) | renamed(writes["m"], by)

        actions = {node: lambda _, w=w: renamed(w, by) for node, w in writes.items()} | {"m": m}
        keys = {name + "_" * (name in moved and by > 1): kind for name, kind in kinds.items()}
        return side_by_side(schema(**keys), **actions)

    start = {"list": [2], "sum": 2, "plain": 2}
    expected = graph(100, lambda _: {"ok": 1}).compile().invoke(renamed(start, 100))
    try:
        graph(1, stopping).compile(memory).invoke(start, T)
    except Crash:
        assert how == "crash"
    new = graph(100, stopping).compile(memory, version=2, migrations={1: lambda state: renamed(state, 100)})
    assert new.invoke(Command(resume=1) if how == "pause" else None, T) == expected
    assert seen[-1] == seen[0]  # it saw none of its siblings' writes


def test_writes_that_cannot_be_carried_over_are_refused_but_kept_by_new_input(memory):
    def graph(state):
        return side_by_side(state, a=lambda _: {"paid": [1]}, b=lambda _: {"paid": [2]}, ask=ask)

    graph(Dollars).compile(memory).invoke({"paid": [4]}, T)
    with_total = {1: lambda state: state | {"cents": sum(state["paid"])}}
    new = graph(Cents).compile(memory, version=2, migrations=with_total)
    with pytest.raises(MigrationError, match=r"thread 't'.*'a', 'b' finished .* 'cents'"):
        new.invoke(Command(resume=1), T)
    with pytest.warns(RetomaWarning, match="drops its pending tasks"):
        assert new.invoke({}, T)["cents"] == 7


# Sends


def fan_out(state, arg, work):
    graph = StateGraph(state).add_node("work", work)
    return graph.add_conditional_edges(START, lambda s: [Send("work", arg(s, n)) for n in (1, 2)])


def pay_own(arg):
    return {"paid": [arg["amount"]], **(ask(arg) if arg["n"] == 2 else {})}


def test_a_pending_send_is_refused_until_a_rule_converts_it(drive, saver):
    graph = fan_out(Cents, lambda _, n: {"n": n, "amount": n}, pay_own)
    drive.invoke(graph.compile(saver), {}, T)
    before = records(saver)
    with pytest.raises(MigrationError, match=r"thread 't'.* Send to node 'work'.*sends="):
        drive.invoke(graph.compile(saver, **V2), Command(resume=1), T)
    assert records(saver) == before
    rule = Migration(to_cents, sends={"work": lambda arg: arg | {"amount": 100 * arg["amount"]}})
    new = graph.compile(saver, version=2, migrations={1: rule})
    assert drive.invoke(new, Command(resume=1), T)["paid"] == [100, 200]


def test_a_finished_tasks_send_counts_as_pending_and_can_be_given_up(memory):
    graph = side_by_side(Cents, a=lambda _: Command(goto=Send("work", {"n": 1, "amount": 1})), ask=ask)
    graph.add_node("work", pay_own).compile(memory).invoke({"paid": [1]}, T)
    new = graph.compile(memory, **V2)
    with pytest.raises(MigrationError, match="Send to node 'work'"):
        new.invoke(Command(resume=1), T)
    new.update_state(T, None, as_node=END)
    assert new.get_state(T)[:2] == ({"paid": [100]}, ())


@pytest.mark.parametrize(
    ("arg", "expected"),
    [
        (lambda state, n: state, {"cents": 300, "paid": []}),
        (lambda state, n: [{"type": "tool_call", "id": "1"}], [{"type": "tool_call", "id": "1"}]),
    ],
)
def test_a_send_of_the_state_or_of_tool_calls_needs_no_rule(arg, expected, memory):
    fan_out(Dollars, arg, lambda _: None).compile(memory, interrupt_before=["work"]).invoke({"dollars": 3}, T)
    got = []
    fan_out(Cents, arg, got.append).compile(memory, **V2).invoke(None, T)
    assert got == [expected] * 2


# Subgraphs


def around(state, inner, saver, **options):
    return chain(state, shop=inner).compile(saver, **options)


def test_a_subgraph_with_its_parents_state_takes_its_parents_migration(drive, saver):
    drive.invoke(around(Dollars, old_shop().compile(), saver), {"dollars": 3}, T)
    new = around(Cents, new_shop().compile(), saver, **V2)
    assert drive.invoke(new, Command(resume=1), T) == {"ok": 1, "cents": 300, "paid": [300]}


def test_a_subgraph_with_a_stale_copy_needs_a_version_of_its_own(memory):
    old, new = schema(dollars=int, paid=Gathered, note=str), schema(cents=int, paid=Gathered, note=str)
    around(old, old_shop().compile(), memory).invoke({"dollars": 3}, T)
    before = records(memory)
    with pytest.raises(MigrationError, match="node 'shop' has its own copy of 'dollars'"):
        around(new, new_shop().compile(), memory, **V2).invoke(Command(resume=1), T)
    assert records(memory) == before
    assert around(new, new_shop().compile(**V2), memory, **V2).invoke(Command(resume=1), T)["paid"] == [300]


def test_a_called_subgraph_may_not_hand_back_old_values(memory):
    def calling(inner):
        return lambda state: inner.invoke(state)

    around(Dollars, calling(old_shop().compile()), memory).invoke({"dollars": 3}, T)
    with pytest.raises(MigrationError, match="node 'shop' has its own copy of 'dollars'"):
        around(Cents, calling(new_shop().compile()), memory, **V2).invoke(Command(resume=1), T)
    new = around(Cents, calling(new_shop().compile(**V2)), memory, **V2)
    with pytest.warns(RetomaWarning, match="with another input"):
        assert new.invoke(Command(resume=1), T)["paid"] == [300]


def test_a_subgraph_that_a_migration_does_not_touch_goes_on(memory):
    inner = chain(schema(), ask=ask).compile()
    around(Dollars, inner, memory).invoke({"dollars": 3, "ok": 0}, T)
    assert around(Cents, inner, memory, **V2).invoke(Command(resume=1), T)["cents"] == 300


@pytest.mark.parametrize("lasting", [None, True])
@pytest.mark.parametrize("called", [False, True])
def test_a_subgraph_has_a_version_of_its_own(called, lasting, memory):
    def app(inner):
        def call(state):
            try:
                return inner.invoke({})
            except NewerThreadError:
                return {"ok": -1}

        return around(schema(), call if called else inner, memory)

    steps = {"set": lambda _: {"dollars": 3}, "ask": ask, "again": ask, "end": lambda s: {"ok": s["cents"]}}
    old, new = (
        app(chain(Dollars, **steps).compile(lasting)),
        app(chain(Cents, **steps).compile(lasting, **V2)),
    )
    old.invoke({}, T)
    new.invoke(Command(resume=1), T)
    with pytest.raises(NewerThreadError, match="subgraph of node 'shop' in thread 't' is at version 2"):
        old.invoke(None, T)
    assert Threads(memory._backend).find("t").status != "failed"
    assert new.invoke(Command(resume=1), T) == {"ok": 300}


def test_a_lasting_subgraph_is_migrated_between_its_calls(memory):
    def app(amount, **options):
        inner = chain(Cents, pay=lambda _: {"paid": [amount]}).compile(True, **options)
        return around(schema(), lambda _: {"ok": sum(inner.invoke({})["paid"])}, memory)

    app(1).invoke({}, T)
    assert [app(100, **V2).invoke({}, T)["ok"] for _ in range(2)] == [200, 300]


# Other kinds of graph and value


def test_an_entrypoints_migration_is_of_what_it_saved(memory):
    def total(**options):
        @entrypoint(memory, **options)
        def add(amount, *, previous):
            return (previous or 0) + (amount or interrupt("?"))

        return add

    total().invoke(2, T)
    total().invoke(0, T)
    assert total(version=2, migrations={1: lambda saved: 100 * saved}).invoke(Command(resume=5), T) == 205
    with pytest.raises(NewerThreadError):
        total().invoke(1, T)


def test_a_compiled_graph_can_be_given_a_version(paused):
    compiled = new_shop().compile(paused)
    new = compiled.with_version(2, migrations={1: to_cents})
    assert (compiled.version, new.version) == (1, 2)
    assert new.invoke(Command(resume=1), T)["paid"] == [100, 300]


def test_a_value_whose_class_no_longer_fits_is_given_as_plain_data(memory):
    def order_with(field):
        return register_type(dataclasses.make_dataclass("Order", [field]), name="shop:Order")

    graph = chain(schema(order=object), ask=ask)
    graph.compile(memory).invoke({"order": order_with("dollars")(3)}, T)
    Order = order_with("cents")
    rebuilt = {1: lambda state: {"order": Order(100 * state["order"]["dollars"])}}
    new = graph.compile(memory, version=2, migrations=rebuilt)
    assert new.invoke(Command(resume=1), T)["order"] == Order(300)


def test_one_version_does_not_get_the_cached_results_of_another():
    cache, calls = InMemoryCache(), []
    graph = StateGraph(Cents).add_node("a", calls.append, cache_policy=CachePolicy()).add_edge(START, "a")
    for version in (1, 2, 2):
        graph.compile(cache=cache, version=version).invoke({})
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"version": "2"}, "whole number"),
        ({"version": 0}, "counted from 1"),
        ({"version": 2, "migrations": {2: to_cents}}, "starts from"),
        ({"migrations": {1: to_cents}}, "version=1"),
        ({"version": 2, "migrations": [to_cents]}, "takes a dict"),
        ({"version": 2, "migrations": {1: "to_cents"}}, "plain function"),
        ({"renamed": {"dollars": "cent"}}, "unknown node or state key 'cent'.*'cents'"),
        ({"renamed": {"ok": "cents"}}, "still a key"),
    ],
)
def test_a_slip_is_refused_by_compile(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        new_shop().compile(**options)


# Renamed keys and effects


@pytest.mark.parametrize("how", ["pause", "crash"])
def test_a_renamed_key_keeps_its_value_its_writes_and_its_sends(how, drive, saver):
    stopping = stop(how)

    def graph(name):
        def sent(arg):
            return stopping(arg) | {name: arg[name]}

        made = side_by_side(schema(**{name: Gathered}), a=lambda _: {name: ["a"]}).add_node("sent", sent)
        return made.add_conditional_edges(START, lambda _: Send("sent", {name: ["sent"]}))

    try:
        graph("receipts").compile(saver).invoke({"receipts": ["in"]}, config(max_concurrency=1))
    except Crash:
        assert how == "crash"
    new = graph("bills").compile(saver, renamed={"receipts": "bills"}, strict=True)
    assert drive.state(new, T).values == {"bills": ["in", "a"]}
    done = drive.invoke(new, Command(resume=1) if how == "pause" else None, T)
    assert done == {"ok": 1, "bills": ["in", "a", "sent"]}
    before = records(saver)
    assert drive.invoke(new, None, T) == done
    assert records(saver) == before


def test_a_renamed_key_reaches_a_subgraph_that_shares_it(memory):
    around(Dollars, old_shop().compile(), memory).invoke({"dollars": 3}, T)
    new = around(Cents, new_shop().compile(), memory, renamed={"dollars": "cents"}, strict=True)
    assert new.invoke(Command(resume=1), T) == {"ok": 1, "cents": 3, "paid": [3]}


def test_two_values_are_not_renamed_into_one(memory):
    chain(schema(dollars=int, cents=int), ask=ask).compile(memory).invoke({"dollars": 1, "cents": 2}, T)
    with pytest.raises(MigrationError, match="both 'dollars' and 'cents'"):
        new_shop().compile(memory, renamed={"dollars": "cents"}).invoke(None, T)


@pytest.mark.parametrize("kind", [effect, task])
def test_an_alias_takes_the_records_and_the_idempotency_keys_of_its_former_name(kind, memory):
    keys, down = [], [ConnectionError()]

    def bill(n):
        keys.append((n, idempotency_key()))
        if n == 2 and down:
            raise down.pop()
        return n

    def charge(n):
        return bill(n)

    def app(fn):
        call = fn if kind is effect else lambda n: fn(n).result()
        return chain(schema(), a=lambda _: {"ok": call(1) + call(2) + interrupt("?")}).compile(
            memory, strict=True
        )

    with pytest.raises(ConnectionError):
        app(kind(bill)).invoke({}, T)
    new = app(kind(charge, aliases=["older", "bill"]))
    new.invoke(None, T)
    assert new.invoke(Command(resume=4), T) == {"ok": 7}
    assert [n for n, _ in keys] == [1, 2, 2]
    assert keys[1] == keys[2]


def test_an_alias_with_other_arguments_is_a_call_that_may_act_twice(memory):
    def app(amount, **options):
        pay = effect(lambda n: n, on_doubt="ask", **options)
        return chain(schema(), a=lambda state: pay(amount) and ask(state)).compile(memory)

    app(1, name="bill").invoke({}, T)
    with pytest.raises(EffectMismatchError):
        app(100, name="charge", aliases=["bill"]).invoke(Command(resume=1), T)
    with pytest.raises(TypeError, match="a list of the former names"):
        effect(len, aliases="bill")


@pytest.mark.parametrize(
    ("faulty", "says"), [({"cents": "much"}, "cents: Input should"), ({}, "cents: Field required")]
)
def test_a_state_that_a_pydantic_schema_refuses_is_not_committed(faulty, says):
    class Old(BaseModel):
        dollars: int

    class New(BaseModel):
        cents: int

    def build(kind, **versions):
        builder = StateGraph(kind).add_node("ask", lambda state: interrupt("ok?") and None)
        return builder.add_edge(START, "ask").compile(saver, **versions)

    saver = InMemorySaver()
    build(Old).invoke({"dollars": 2}, T)
    with pytest.raises(MigrationError, match=says):
        build(New, version=2, migrations={1: lambda state: faulty}).invoke(Command(resume=1), T)
    mended = build(New, version=2, migrations={1: lambda state: {"cents": 100 * state["dollars"]}})
    assert mended.invoke(Command(resume=1), T) == {"cents": 200}
