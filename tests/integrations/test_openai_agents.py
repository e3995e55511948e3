import asyncio
import itertools
import sys
import threading
from pathlib import Path

import agents
import pytest
from agents import Agent, RunConfig, SessionSettings, function_tool
from agents.mcp import MCPServerStdio
from pydantic import BaseModel
from support.driving import config
from support.killing import child
from support.provider import Failure, Provider, Reply, ToolCall

from retoma import START, Budget, StateGraph
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import BudgetExceededError, RetomaError
from retoma.integrations.openai_agents import StoreSession, run_agent
from retoma.store.memory import InMemoryStore
from retoma.store.sqlite import SqliteStore
from retoma.types import Command, RetryPolicy, interrupt

agents.set_tracing_disabled(True)
QUICKLY = RetryPolicy(initial_interval=0.001, jitter=False)


def calling(name, **args):
    return Reply(tool_calls=[ToolCall(name, args)])


def kinds(session):
    return [item.get("role") or item["type"] for item in asyncio.run(session.get_items())]


class App:
    """A node that is given a `RunConfig` for the provider. If `fails`, it fails once, at its very end."""

    def __init__(self, provider, work, *, fails=False, responses=False):
        failures = [OSError("the node failed")] * fails

        async def node(state):
            async with provider.async_openai() as client:
                models = agents.OpenAIProvider(openai_client=client, use_responses=responses)
                result = await work(RunConfig(model_provider=models))
            if failures:
                raise failures.pop()
            return {"out": getattr(result, "final_output", result)}

        self.graph = StateGraph(dict).add_node(node).add_edge(START, "node").compile(InMemorySaver())

    def __call__(self, input, **options):
        return asyncio.run(self.graph.ainvoke(input, config(), **options))

    def replayed(self):
        with pytest.raises(OSError, match="the node failed"):
            self({})
        return self(None)["out"]


def running(agent, **options):
    return lambda run_config: run_agent(agent, "Go.", run_config=run_config, **options)


@pytest.fixture
def shipped():
    return []


@pytest.fixture
def clerk(shipped):
    @function_tool
    def ship(item: str) -> str:
        shipped.append(item)
        if item == "piano":
            raise ValueError("too heavy")
        return "on its way"

    return Agent("clerk", model="gpt-4o-mini", tools=[ship])


def test_killed_mid_turn_and_again_while_storing_the_answer(tmp_path):
    script = Path(__file__).with_name("openai_child.py")
    never = Reply(hold=threading.Event())
    with Provider(
        calling("ship", item="lamp"), never, calling("ship", item="desk"), Reply("Shipped.")
    ) as provider:
        with child(script, provider.url, tmp_path, "") as first:
            provider.wait_for(2, timeout=90)
            assert first.kill() == ["ship lamp"]
        with child(script, provider.url, tmp_path, "stored") as second:
            second.wait_for("stored")
            assert second.kill() == ["ship desk", "stored"]
        with child(script, provider.url, tmp_path, "") as third:
            assert third.finish() == ["Shipped."]
        _, in_doubt, again, _ = provider.requests
    assert again.body["messages"] == in_doubt.body["messages"]
    with SqliteStore.from_conn_string(tmp_path / "store.db") as store:
        call = ["function_call", "function_call_output"]
        assert kinds(StoreSession("s", store)) == ["user", *call, *call, "assistant"]


def test_a_restart_repeats_nothing_and_the_next_turn_has_the_history(store, clerk, shipped):
    session, clock = StoreSession("s", store), itertools.count()
    clerk.instructions = lambda context, agent: f"It is {next(clock)} o'clock."
    both = Reply(tool_calls=[ToolCall("ship", {"item": "lamp"}), ToolCall("ship", {"item": "piano"})])
    with Provider(both, Reply("Done.")) as provider:
        app = App(provider, running(clerk, session=session), fails=True)
        assert app.replayed() == "Done."
        assert (len(provider.requests), sorted(shipped), len(kinds(session))) == (2, ["lamp", "piano"], 6)
        app({})
    roles = [message["role"] for message in provider.requests[2].body["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "tool", "assistant", "user"]


@pytest.mark.parametrize("wrap", [lambda agent: agent, agents.handoff])
def test_handoffs_and_typed_output(clerk, shipped, wrap):
    class Receipt(BaseModel):
        count: int

    desk = Agent("desk", model="gpt-4o-mini", handoffs=[wrap(clerk)])
    clerk.handoffs, clerk.output_type, tools = [desk], Receipt, list(clerk.tools)
    with Provider(
        calling("transfer_to_clerk"), calling("ship", item="lamp"), Reply('{"count": 1}')
    ) as provider:
        assert App(provider, running(desk), fails=True).replayed() == Receipt(count=1)
    assert (len(provider.requests), shipped, clerk.tools) == (3, ["lamp"], tools)


def test_the_responses_api_is_replayed():
    text = {"type": "output_text", "text": "Hi.", "annotations": []}
    message = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]}
    output = [{"type": "reasoning", "id": "r", "summary": []}, message]
    body = {"id": "resp_1", "object": "response", "status": "completed", "output": output}
    with Provider(Failure(200, body=body)) as provider:
        assert (
            App(provider, running(Agent("a", model="gpt-5")), fails=True, responses=True).replayed() == "Hi."
        )
    assert [request.path for request in provider.requests] == ["/v1/responses"]


@pytest.mark.parametrize("limit", [{"model_calls": 2}, {"tokens": 30}, {"usd": 8e-6}], ids=str)
def test_calls_are_charged_and_a_larger_budget_goes_on(clerk, shipped, limit):
    session = StoreSession("s", InMemoryStore())
    with Provider(calling("ship", item="a"), calling("ship", item="b"), Reply("Done.")) as provider:
        app = App(provider, running(clerk, session=session))
        with pytest.raises(BudgetExceededError):
            app({}, budget=Budget(**limit))
        assert len(provider.requests) == 2
        assert app(None, budget=Budget(model_calls=3)) == {"out": "Done."}
    assert (shipped, len(kinds(session))) == (["a", "b"], 6)


def test_dollars_need_a_price():
    with Provider() as provider, pytest.raises(RetomaError, match="no price is known"):
        App(provider, running(Agent("a", model="home-made")))({}, budget=Budget(usd=1))
    assert not provider.requests


def test_a_budget_spent_inside_a_tool_is_not_told_to_the_model():
    def work(run_config):
        @function_tool
        async def consult() -> str:
            return (await running(Agent("expert", model="gpt-4o"))(run_config)).final_output

        return running(Agent("a", model="gpt-4o", tools=[consult]))(run_config)

    with Provider(calling("consult"), Reply("42"), Reply("Done.")) as provider:
        app = App(provider, work)
        with pytest.raises(BudgetExceededError):
            app({}, budget=Budget(model_calls=1))
        assert app(None, budget=Budget(model_calls=3)) == {"out": "Done."}
    assert provider.requests[2].body["messages"][-1]["content"] == "42"


def test_a_tool_may_pause_for_a_person_after_its_sibling_has_finished(clerk, shipped):
    session, sent = StoreSession("s", InMemoryStore()), asyncio.Event()

    class Hooks(agents.RunHooks):
        async def on_tool_end(self, *args):
            sent.set()

    @function_tool
    async def ask() -> str:
        await sent.wait()
        return interrupt("Which?")

    clerk.tools.append(ask)
    both = Reply(tool_calls=[ToolCall("ship", {"item": "lamp"}), ToolCall("ask")])
    with Provider(both, Reply("Done.")) as provider:
        app = App(provider, running(clerk, session=session, hooks=Hooks()))
        assert [question.value for question in app({})["__interrupt__"]] == ["Which?"]
        assert app(Command(resume="blue")) == {"out": "Done."}
    assert [request.body["messages"][-1]["content"] for request in provider.requests] == ["Go.", "blue"]
    assert shipped == ["lamp"]
    assert kinds(session) == ["user", *["function_call", "function_call_output"] * 2, "assistant"]


def test_the_last_agent_can_take_the_next_turn(clerk):
    async def work(run_config):
        return await running((await running(clerk)(run_config)).last_agent)(run_config)

    with Provider(Reply("One."), Reply("Two.")) as provider:
        assert App(provider, work)({}, budget=Budget(model_calls=2)) == {"out": "Two."}


def test_the_tools_of_an_mcp_server_are_effects(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "mcp_server.py"
    launch = {"command": sys.executable, "args": [str(script)], "cwd": tmp_path}
    failures = [ConnectionError()]

    async def use(provider):
        server = MCPServerStdio(launch, client_session_timeout_seconds=60)
        async with server, provider.async_openai() as client:
            model = agents.OpenAIChatCompletionsModel("gpt-4o", client)

            async def node(state):
                result = await run_agent(Agent("a", model=model, mcp_servers=[server]), "Go.")
                if failures:
                    raise failures.pop()
                return {"out": result.final_output}

            builder = StateGraph(dict).add_node(node, retry_policy=QUICKLY).add_edge(START, "node")
            return await builder.compile().ainvoke({})

    with Provider(calling("reserve", item="lamp"), Reply("Done.")) as provider:
        assert asyncio.run(use(provider)) == {"out": "Done."}
    assert (len(provider.requests), (tmp_path / "ledger.txt").read_text()) == (2, "reserved lamp\n")


def test_the_sdks_approvals_can_wait_on_an_interrupt(clerk, shipped):
    clerk.tools[0].needs_approval, session = True, StoreSession("s", InMemoryStore())

    async def work(run_config):
        result = await run_agent(clerk, "Go.", run_config=run_config, session=session)
        state = result.to_state()
        if interrupt("Ship?"):
            state.approve(result.interruptions[0])
        return await run_agent(clerk, state, run_config=run_config, session=session)

    with Provider(calling("ship", item="lamp"), Reply("Done.")) as provider:
        app = App(provider, work)
        assert "__interrupt__" in app({}) and not shipped
        assert app(Command(resume=True)) == {"out": "Done."}
    assert (len(provider.requests), shipped, len(kinds(session))) == (2, ["lamp"], 4)


def test_a_conditional_approval_still_sees_arguments_that_validation_would_change():
    async def is_large(context, args, call_id):
        return args["amount"] == 1000

    @function_tool(needs_approval=is_large)
    def pay(amount: int) -> str:
        return "paid"

    async def work(run_config):
        return len((await running(Agent("a", model="gpt-4o", tools=[pay]))(run_config)).interruptions)

    with Provider(calling("pay", amount="1000"), Reply("Done.")) as provider:
        assert App(provider, work)({}) == {"out": 1}


def test_a_model_call_is_retried_under_a_policy(clerk):
    with Provider(Failure(503), Reply("Done.")) as provider:
        assert App(provider, running(clerk, retry_policy=QUICKLY))({}) == {"out": "Done."}


def test_the_session_outside_a_run(store):
    items = [{"role": "user", "content": str(n // 2)} for n in range(15)]

    async def use():
        session, other = StoreSession("a.b", store), StoreSession("a", store)
        assert isinstance(session, agents.Session)
        for some in (items[:12], [], items[12:]):
            await session.add_items(some)
        await other.add_items(items[:1])
        assert [await session.get_items(n) for n in (None, 2, 0, 99)] == [items, items[-2:], [], items]
        assert await session.pop_item() == items[-1]
        short = StoreSession("a.b", store, session_settings=SessionSettings(limit=1))
        assert await short.get_items() == [items[-2]]
        await session.clear_session()
        assert (await session.pop_item(), await other.get_items()) == (None, items[:1])

    asyncio.run(use())


def test_a_node_that_rewrites_its_session_can_restart():
    session = StoreSession("s", InMemoryStore())
    asyncio.run(session.add_items([{"role": "user", "content": text} for text in "abc"]))

    async def compact(_):
        await session.pop_item()
        summary = "".join(item["content"] for item in await session.get_items())
        await session.clear_session()
        await session.add_items([{"role": "user", "content": summary}])
        return summary

    with Provider() as provider:
        assert App(provider, compact, fails=True).replayed() == "ab"
    assert asyncio.run(session.get_items()) == [{"role": "user", "content": "ab"}]


@pytest.mark.parametrize(
    "state", [{"conversation_id": "c"}, {"previous_response_id": "r"}, {"auto_previous_response_id": True}]
)
def test_a_session_and_the_servers_history_do_not_mix(clerk, state):
    session = StoreSession("s", InMemoryStore())
    with Provider() as provider, pytest.raises(ValueError, match=f"session 's' and {next(iter(state))}="):
        App(provider, running(clerk, session=session, **state))({})
    assert (provider.requests, kinds(session)) == ([], [])


def test_what_cannot_be_recorded_is_refused(clerk):
    with Provider() as provider:
        with pytest.raises(TypeError, match="takes a StoreSession"):
            App(provider, running(clerk, session=agents.SQLiteSession("s")))({})
        with pytest.raises(RetomaError, match="awaits run_agent"):
            App(provider, running(Agent("a", model="gpt-4o", tools=[clerk.as_tool("ask", "Ask.")])))({})
    assert not provider.requests


def test_run_config_may_be_a_dict_as_for_the_sdks_runner(clerk, shipped):
    def work(run_config):
        return running(clerk)({"model_provider": run_config.model_provider, "model": "gpt-4o"})

    with Provider(calling("ship", item="lamp"), Reply("Shipped.")) as provider:
        assert App(provider, work, fails=True).replayed() == "Shipped."
        assert [request.body["model"] for request in provider.requests] == ["gpt-4o"] * 2
    assert shipped == ["lamp"]
