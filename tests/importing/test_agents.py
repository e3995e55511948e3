"""The threads and memories of a real `create_agent` move over, and the unchanged program goes on."""

import json
import runpy
import sys

import pytest
from support import postgres
from support.cli import Cli
from support.driving import config

pytest.importorskip("langchain.agents")

AGENT = '''
import json
import sys
from contextlib import contextmanager
from importlib import import_module

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.types import Command, interrupt

class Obedient(BaseChatModel):
    """It calls the tool that the user names, and then says what that returned."""

    _llm_type = "obedient"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, **_):
        last = messages[-1]
        call = {"name": last.content, "args": {}, "id": f"call-{len(messages)}"}
        reply = AIMessage("", tool_calls=[call]) if last.type == "human" else AIMessage(last.content)
        return ChatResult(generations=[ChatGeneration(message=reply)])

def remember(runtime: ToolRuntime) -> str:
    """Note the user's town."""
    runtime.store.put(("users", "ana"), "home", {"town": "Recife"})
    return "noted"

def ship(runtime: ToolRuntime) -> str:
    """Send the order."""
    return "shipped to " + runtime.store.get(("users", "ana"), "home").value["town"]

def ask() -> str:
    """Ask the user."""
    return "size " + interrupt("Which size?")

def wipe() -> str:
    """It asks in the same words as its wrapper."""
    return "wiped " + interrupt("Sure?")

@wrap_tool_call
def guard(request, execute):
    if request.tool_call["name"] == "wipe":
        assert interrupt("Sure?") == "first"
    return execute(request)

def build(saver=None, store=None):
    review = HumanInTheLoopMiddleware({"ship": True})
    tools = [remember, ship, ask, wipe]
    return create_agent(Obedient(), tools, middleware=[review, guard], checkpointer=saver, store=store)

@contextmanager
def opened(where):
    kind = "Postgres" if "://" in where else "Sqlite"
    Saver = getattr(import_module(f"langgraph.checkpoint.{kind.lower()}"), f"{kind}Saver")
    Store = getattr(import_module(f"langgraph.store.{kind.lower()}"), f"{kind}Store")
    with Saver.from_conn_string(where) as saver, Store.from_conn_string(where) as store:
        saver.setup()
        store.setup()
        yield build(saver, store)

graph = build()

if __name__ == "__main__":
    inputs = [
        ("ask", Command(resume="M")),
        ("ship", Command(resume={"decisions": [{"type": "approve"}]})),
        ("remember", {"messages": "remember"}),
        ("wipe", Command(resume="first")),
        ("wipe", Command(resume="second")),
    ]
    for where in sys.argv[1:]:
        with opened(where) as agent:
            ends = [agent.invoke(input, {"configurable": {"thread_id": t}}) for t, input in inputs]
        print(json.dumps([[message.content for message in end["messages"]] for end in ends]))
'''


def test_finished_and_paused_threads_go_on_from_sqlite_and_postgres(tmp_path):
    sources = [str(tmp_path / "app.db"), postgres.shared().new_database()]
    with Cli(tmp_path) as cli:
        program = runpy.run_path(str(cli.write("agent.py", AGENT)))  # on the real LangGraph
        for source in sources:
            with program["opened"](source) as agent:
                for thread in ("remember", "ship", "ask", "wipe"):
                    agent.invoke({"messages": thread}, config(thread))
            moved = cli("import-langgraph", source, "agent.py:graph", "--in-place", "--json", code=0).json
            statuses = {thread["thread"]: thread["status"] for thread in moved["imported"]}
            assert statuses == {"remember": "done", "ship": "paused", "ask": "paused", "wipe": "paused"}
            assert [store["copied"] for store in moved["stores"]] == [1]
        went_on = cli("exec", sys.executable, "agent.py", *sources, code=0)
    expected = [
        ["ask", "", "size M", "size M"],
        ["ship", "", "shipped to Recife", "shipped to Recife"],
        ["remember", "", "noted", "noted"] * 2,
        ["wipe", ""],
        ["wipe", "", "wiped second", "wiped second"],
    ]
    assert list(map(json.loads, went_on.out.splitlines())) == [expected] * 2
    assert not went_on.err
