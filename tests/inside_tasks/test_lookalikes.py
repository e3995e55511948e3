"""Calls that look alike to a restart, and are different work; and one call that looks like two."""

import asyncio
from dataclasses import dataclass
from types import SimpleNamespace
from uuid import uuid4

import pytest
from support.driving import config
from support.placing import GO, State, chain

from retoma import effect
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaWarning, StrictModeError
from retoma.func import task
from retoma.graph import START, StateGraph
from retoma.types import Command, interrupt

YES = Command(resume="yes")


def restart(before, after, *, strict=True):
    """Pause after `before()`, and resume with `after()` in its place."""
    saver = InMemorySaver()

    def build(work):
        def node(state):
            out = work()
            interrupt("go on?")
            return {"out": out}

        return chain(node).compile(saver, strict=strict)

    build(before).invoke(GO, config())
    return build(after).invoke(YES, config())["out"]


@dataclass
class Invoice:
    id: int

    @effect
    def pay(self):
        return self.id

    def read(self):
        return self.id


@task
def read_job(job):
    return job.id


class Job:
    def __init__(self, id):
        self.id = id


def by_closed_over_dict(number):
    job = {"job_id": number}
    return effect(lambda: job["job_id"])()


def by_closed_over_object(number):
    job = Job(number)
    return effect(lambda: job.id)()


def graph_of(out):
    return chain(lambda state: {"out": out}).compile()


def around(graph):
    return StateGraph(State).add_node("inner", graph).add_edge(START, "inner").compile()


BY_CONFIG = chain(lambda state, config: {"out": config["configurable"]["user"]}).compile()
BY_CONTEXT = chain(lambda state, runtime: {"out": runtime.context.user}).compile()

CALLS = {
    "method": lambda n: Invoice(n).pay(),
    "bound method": lambda n: effect(Invoice(n).read)(),
    "closed-over dict": by_closed_over_dict,
    "closed-over object": by_closed_over_object,
    "default": lambda n: effect(lambda n=n: n)(),
    "object given to a task": lambda n: read_job(Job(n)).result(),
    "graph from a factory": lambda n: graph_of(n).invoke(GO)["out"],
    "graph around one": lambda n: around(graph_of(n)).invoke(GO)["out"],
    "graph's config": lambda n: BY_CONFIG.invoke(GO, {"configurable": {"user": n}})["out"],
    "graph's context": lambda n: BY_CONTEXT.invoke(GO, context=SimpleNamespace(user=n))["out"],
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_reordered_calls_each_get_their_own_result(call):
    assert restart(lambda: [call(1), call(2)], lambda: [call(2), call(1)]) == [2, 1]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_does_not_get_anothers_result_in_silence(call):
    with pytest.raises(StrictModeError, match="takes the record of"):
        restart(lambda: call(1), lambda: call(2))


def test_a_renewed_token_or_a_counter_makes_no_other_client():
    class Client:
        def __init__(self):
            self.access_token = "first"
            self.calls = 0

        @effect
        def send(self):
            self.access_token = "second"
            self.calls += 1
            return self.calls

    client = Client()
    assert restart(client.send, client.send) == 1


def test_a_graph_does_not_get_the_result_of_one_with_another_name():
    def call(name):
        return chain(lambda state: {"out": name}).compile(name=name).invoke(GO)["out"]

    with pytest.warns(RetomaWarning, match="in place of another graph"):
        assert restart(lambda: call("research"), lambda: call("safety"), strict=False) == "safety"


def test_a_new_thread_id_for_a_subgraph_makes_no_other_call():
    def call(thread):
        return BY_CONFIG.invoke(GO, {"configurable": {"user": 1, "thread_id": thread}})["out"]

    assert restart(lambda: call("a"), lambda: call("b")) == 1


def test_a_prompt_is_known_by_its_words_and_not_by_its_id():
    from langchain_core.messages import SystemMessage

    def ask(role):
        prompt = SystemMessage(role, id=str(uuid4()))
        return chain(lambda state: {"out": prompt.content}).compile().invoke(GO)["out"]

    assert restart(lambda: [ask("critic"), ask("fan")], lambda: [ask("fan"), ask("critic")]) == [
        "fan",
        "critic",
    ]


def test_agents_that_differ_in_their_prompts_keep_their_own_replies():
    from langchain_core.language_models import FakeListChatModel

    from retoma.prebuilt import create_react_agent

    agents = {
        role: create_react_agent(FakeListChatModel(responses=[role]), [], prompt=f"You are the {role}.")
        for role in ("critic", "fan")
    }
    roles = list(agents)

    async def ask(role):
        return (await agents[role].ainvoke({"messages": [("user", "Well?")]}))["messages"][-1].content

    async def node(state):
        replies = await asyncio.gather(*map(ask, roles))
        interrupt("go on?")
        return {"out": replies}

    app = chain(node).compile(InMemorySaver(), strict=True)
    asyncio.run(app.ainvoke(GO, config()))
    roles.reverse()
    assert asyncio.run(app.ainvoke(YES, config()))["out"] == ["fan", "critic"]


@effect
def charge(order):
    return order


@task
def checkout():
    return charge(7)


PLACES = {
    "node": lambda: charge(7),
    "task": lambda: checkout().result(),
    "subgraph": lambda: chain(lambda state: {"out": charge(7)}).compile().invoke(GO)["out"],
}


@pytest.mark.parametrize(("old", "new"), [("node", "task"), ("node", "subgraph"), ("task", "node")])
def test_a_call_that_a_deploy_has_moved_is_not_repeated_in_silence(old, new):
    with pytest.raises(StrictModeError, match="has only moved"):
        restart(PLACES[old], PLACES[new])


@pytest.mark.parametrize(("first", "second"), [("node", "task"), ("node", "subgraph"), ("task", "node")])
def test_an_equal_call_from_another_place_is_new_work(first, second):
    assert restart(PLACES[first], lambda: [PLACES[first](), PLACES[second]()]) == [7, 7]


def test_adding_a_key_does_not_repeat_an_effect_in_silence():
    def send(order, at):
        return order

    keyed = effect(send, key=lambda order, at: order)
    with pytest.raises(StrictModeError, match="done twice"):
        restart(lambda: effect(send)(7, "noon"), lambda: keyed(7, "one"))


@pytest.mark.parametrize("shrinks", [True, False])
def test_questions_in_the_same_words_do_not_swap_answers_in_silence(shrinks):
    amounts, paid = [5, 5000], []

    @effect(key=lambda amount: amount)
    def refund(amount):
        paid.append(amount)

    def node(state):
        for amount in [amount for amount in amounts if not (shrinks and amount in paid)]:
            if interrupt("Approve this refund?") == "yes":
                refund(amount)
        return {"out": "done"}

    app = chain(node).compile(InMemorySaver(), strict=True)
    app.invoke(GO, config())
    app.invoke(YES, config())
    if shrinks:
        with pytest.raises(StrictModeError, match="more than once"):
            app.invoke(Command(resume="no"), config())
    else:
        assert app.invoke(Command(resume="no"), config())["out"] == "done"
    assert paid == [5]


def test_a_fallback_graph_does_not_go_on_from_the_one_that_failed():
    def agent(name):
        def draft(state):
            return {"out": name}

        def check(state):
            if name == "primary":
                raise ConnectionError
            return {}

        return chain(draft, check).compile()

    def work():
        try:
            return agent("primary").invoke(GO)["out"]
        except ConnectionError:
            return agent("backup").invoke(GO)["out"]

    assert restart(work, work) == "backup"


def test_a_lazy_proxy_in_a_closure_is_not_touched():
    class Proxy:
        def __getattribute__(self, name):
            raise RuntimeError("not connected")

    def work():
        proxy = Proxy()
        return effect(lambda: proxy is not None)()

    assert restart(work, work) is True
