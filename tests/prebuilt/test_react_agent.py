import asyncio
import importlib
import random
import sys

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from pydantic import BaseModel
from support.driving import config
from support.tool_calls import Scripted, answers, asking, call

from retoma import Budget, open_checkpointer
from retoma._threads import report
from retoma.errors import BudgetExceededError, RetomaWarning
from retoma.prebuilt import ToolNode, create_react_agent
from retoma.prebuilt.chat_agent_executor import AgentState, AgentStatePydantic
from retoma.types import Command, interrupt

HI = {"messages": [("user", "hi")]}


@tool
def double(x: int):
    """Double a number."""
    return 2 * x


@tool(return_direct=True)
def finish():
    """End the conversation."""
    return "finished"


class Report(BaseModel):
    heard: list[str]


def turns(count):
    return [[call("double", f"call{n}", x=n)] for n in range(count)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(12))
def test_random_agents_stream_what_langgraphs_do(drive, seed):
    def updates(package):
        rng = random.Random(seed)
        names = ["double"] * 6 + ["finish", "unknown"]
        script = [
            [call(rng.choice(names), f"{turn}.{n}", x=n) for n in range(rng.randint(1, 3))]
            for turn in range(rng.randint(0, 4))
        ]
        model = Scripted(script=script)
        agent = importlib.import_module(f"{package}.prebuilt").create_react_agent(
            model,
            [double, finish],
            prompt=rng.choice([None, "Be brief."]),
            response_format=rng.choice([None, Report, ("Sum up.", Report)]),
            pre_model_hook=rng.choice([None, lambda state: {"llm_input_messages": state["messages"][:1]}]),
            version=(version := rng.choice(["v1", "v2"])),
            post_model_hook=rng.choice([None, lambda state: {}]) if version == "v2" else None,
            name=rng.choice([None, "helper"]),
        )
        states = drive.stream(agent, HI, stream_mode="values")
        shown = [[(m.type, m.name, m.content) for m in state["messages"]] for state in states]
        return shown, states[-1].get("structured_response"), model.seen

    assert updates("retoma") == updates("langgraph")


@pytest.mark.parametrize(
    "prompt",
    [
        "Be brief.",
        SystemMessage("Be brief."),
        lambda state, config: [SystemMessage(config["configurable"]["style"]), *state["messages"]],
        lambda state: SystemMessage("Be brief.") + state["messages"],
        ChatPromptTemplate([("system", "Be brief."), ("placeholder", "{messages}")]),
    ],
)
def test_a_prompt_reaches_the_model_and_not_the_state(drive, prompt):
    model = Scripted()
    ended = drive.invoke(create_react_agent(model, [], prompt=prompt), HI, {"style": "Be brief."})
    assert model.seen == [["Be brief.", "hi"]]
    assert [message.content for message in ended["messages"]] == ["hi", "done"]


def test_a_function_can_pick_the_model():
    models = {"small": Scripted(), "large": Scripted()}

    async def pick(state, runtime):
        return models[runtime.context]

    asyncio.run(create_react_agent(pick, [double]).ainvoke(HI, context="large"))
    assert (models["small"].seen, models["large"].seen) == ([], [["hi"]])


@pytest.mark.parametrize("schema", [AgentState, AgentStatePydantic])
def test_a_hooks_input_for_the_model_survives_a_pause(drive, saver, schema):
    model = Scripted()
    agent = create_react_agent(
        model,
        [double],
        pre_model_hook=lambda state: {"llm_input_messages": [HumanMessage("short")]},
        prompt=lambda state: state["messages"] if schema is AgentState else state.messages,
        state_schema=schema,
        checkpointer=saver,
        interrupt_before=["agent"],
    )
    drive.invoke(agent, HI, config())
    assert [message.content for message in drive.invoke(agent, None, config())["messages"]] == ["hi", "done"]
    assert model.seen == [["short"]]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_calls_that_a_hook_answers_are_not_run(drive, version):
    def veto(state):
        calls = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage("no", tool_call_id=c["id"]) for c in calls if c["args"]["x"] > 5]}

    script = [[call("double", "a", x=9), call("double", "b", x=1)], [call("double", "c", x=9)]]
    agent = create_react_agent(Scripted(script=script), [double], post_model_hook=veto, version=version)
    ended = drive.invoke(agent, HI)
    assert (answers(ended), ended["messages"][-1].content) == (["no", "2", "no"], "done")


def test_a_call_skipped_for_its_reused_id_is_reported():
    agent = create_react_agent(Scripted(script=turns(1) * 2), [double], post_model_hook=lambda state: {})
    with pytest.warns(RetomaWarning, match="'call0' were not run"):
        assert answers(agent.invoke(HI)) == ["0"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_call_can_be_edited_at_a_breakpoint(drive, saver, version):
    agent = create_react_agent(
        Scripted(script=turns(1)), [double], checkpointer=saver, interrupt_before=["tools"], version=version
    )
    reply = drive.invoke(agent, HI, config())["messages"][-1]
    drive.update(
        agent, config(), {"messages": [AIMessage("", id=reply.id, tool_calls=[call("double", x=21)])]}
    )
    assert answers(drive.invoke(agent, None, config())) == ["42"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_resume_repeats_neither_the_model_nor_a_finished_tool(drive, saver, version):
    ran = []

    def act(ask: bool):
        """Act."""
        ran.append(interrupt("ok?") if ask else "alone")
        return ran[-1]

    model = Scripted(script=[[call("act", "a", ask=True), call("act", "b", ask=False)]])
    agent = create_react_agent(model, [act], checkpointer=saver, version=version)
    drive.invoke(agent, HI, config())
    assert answers(drive.invoke(agent, Command(resume="approved"), config())) == ["approved", "alone"]
    assert (ran, len(model.seen)) == (["alone", "approved"], 2)


def test_it_stops_calling_tools_before_the_recursion_limit(drive):
    ended = drive.invoke(create_react_agent(Scripted(script=turns(9)), [double]), HI, {"recursion_limit": 4})
    assert answers(ended) == ["0"]
    assert "need more steps" in ended["messages"][-1].content


@pytest.mark.parametrize("budget", [Budget(model_calls=2), Budget(tokens=15)])
def test_a_budget_counts_its_model_calls(drive, saver, budget):
    model = Scripted(script=turns(3), usage={"input_tokens": 7, "output_tokens": 3, "total_tokens": 10})
    agent = create_react_agent(model, [double], checkpointer=saver)
    with pytest.raises(BudgetExceededError):
        drive.invoke(agent, HI, config(), budget=budget)
    assert len(model.seen) == 2
    assert answers(drive.invoke(agent, None, config(), budget=Budget(model_calls=4))) == ["0", "2", "4"]


@pytest.mark.parametrize("hook", [None, lambda state: {"llm_input_messages": state["messages"]}])
def test_storage_grows_in_proportion_to_the_turns(tmp_path, hook):
    def size(count):
        path = tmp_path / f"{count}.db"
        with open_checkpointer(path) as saver:
            model = Scripted(script=turns(count))
            create_react_agent(model, [double], pre_model_hook=hook, checkpointer=saver).invoke(HI, config())
        return path.stat().st_size

    assert size(80) < 4.4 * size(20)


def test_tools_are_bound_unless_they_already_are():
    search = {"type": "web_search"}
    bound = Scripted(script=turns(1)).bind_tools([double, search])
    chain = bound | RunnableLambda(lambda reply: reply)
    assert answers(create_react_agent(chain, [search, double]).invoke(HI)) == ["0"]
    for others in ([double], [finish, search]):
        with pytest.raises(ValueError, match="Bind the same tools"):
            create_react_agent(bound, others)


def test_an_unanswered_call_in_the_history_is_refused_before_the_model_is_called():
    model = Scripted()
    history = [*asking(call("double", "lost"))["messages"], AIMessage("later"), HumanMessage("hi")]
    with pytest.raises(ValueError, match=r"double \(lost\)"):
        create_react_agent(model, [double]).invoke({"messages": history})
    assert model.seen == []


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"version": "v3"}, ValueError, "'v1' or 'v2'"),
        ({"prompt": 3}, ValueError, "prompt takes"),
        ({"model": 3}, TypeError, "model takes"),
        ({"model": "openai:gpt"}, ImportError, "pass a chat model"),
        ({"model": RunnableLambda(str)}, TypeError, "no bind_tools"),
        ({"tools": double}, TypeError, "list of tools"),
        ({"state_schema": Report}, ValueError, "'messages'"),
        ({"state_schema": AgentState, "response_format": Report}, ValueError, "'structured_response'"),
    ],
)
def test_bad_options_are_named(monkeypatch, options, error, words):
    monkeypatch.setitem(sys.modules, "langchain.chat_models", None)
    with pytest.raises(error, match=words):
        create_react_agent(**{"model": Scripted(), "tools": [double], **options})


class OwnNode(ToolNode):
    def invoke(self, input, config=None):
        return super().invoke(input, config)


def paying(saver, paid, node=ToolNode, **options):
    """An agent whose first reply asks to double 1 and to pay 900."""

    def pay(amount: int):
        """Pay."""
        if interrupt(amount):
            paid.append(amount)
        return "paid"

    model = Scripted(script=[[call("double", "a", x=1), call("pay", "b", amount=900)]])
    return create_react_agent(model, node([double, pay]), checkpointer=saver, **options)


def with_calls(reply, *calls):
    return {"messages": [AIMessage("", id=reply.id, tool_calls=list(calls))]}


@pytest.mark.parametrize(
    "options",
    [{}, {"node": OwnNode}, {"version": "v1"}, {"version": "v1", "post_model_hook": lambda state: {}}],
)
def test_a_call_that_is_edited_in_its_pause_asks_again_and_runs_as_edited(drive, saver, options):
    agent = paying(saver, paid := [], **options)
    reply = drive.invoke(agent, HI, config())["messages"][1]
    agent.update_state(config(), with_calls(reply, reply.tool_calls[0], call("pay", "b", amount=90)))
    (question,) = drive.invoke(agent, Command(resume=True), config())["__interrupt__"]
    assert (question.value, paid) == (90, [])
    assert answers(drive.invoke(agent, Command(resume=True), config())) == ["2", "paid"]
    assert paid == [90]


@pytest.mark.parametrize("removed", [True, False])
def test_a_call_that_an_edit_removes_or_answers_does_not_run(drive, saver, removed):
    agent = paying(saver, paid := [])
    reply = drive.invoke(agent, HI, config())["messages"][1]
    refusal = {"messages": [ToolMessage("refused", tool_call_id="b")]}
    agent.update_state(config(), with_calls(reply, reply.tool_calls[0]) if removed else refusal)
    with pytest.warns(RetomaWarning, match=r"pay \(b\) was not run"):
        ended = drive.invoke(agent, Command(resume=True), config())
    assert (answers(ended), paid) == (["2"] if removed else ["2", "refused"], [])
    assert ended["messages"][-1].content == "done"
    assert "pay (b) was not run" in str(report.Report.open(saver._backend, "t").everything()["warnings"])


def test_a_command_edits_a_call_at_a_breakpoint(drive, saver):
    model = Scripted(script=turns(1))
    agent = create_react_agent(model, [double], checkpointer=saver, interrupt_before=["tools"])
    reply = drive.invoke(agent, HI, config())["messages"][1]
    edit = Command(update=with_calls(reply, call("double", "call0", x=21)))
    assert answers(drive.invoke(agent, edit, config())) == ["42"]


def test_calls_that_share_an_id_each_run(drive):
    script = [[call("double", x=1), call("double", x=2)], [call("double", x=3)]]
    assert answers(drive.invoke(create_react_agent(Scripted(script=script), [double]), HI)) == ["2", "4", "6"]
