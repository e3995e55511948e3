"""Tool calls, and a chat model that makes them from a script."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda

from retoma.graph import START, MessagesState, StateGraph


def call(name, id="1", **args):
    return {"name": name, "args": args, "id": id, "type": "tool_call"}


def asking(*calls, **more):
    return {"messages": [AIMessage("", tool_calls=list(calls))], **more}


def alone(node, checkpointer=None, *, schema=MessagesState, store=None, **options):
    """A graph with this one node."""
    builder = StateGraph(schema).add_node("tools", node, **options).add_edge(START, "tools")
    return builder.compile(checkpointer, store=store)


def answers(state):
    return [message.content for message in state["messages"] if isinstance(message, ToolMessage)]


class Scripted(BaseChatModel):
    """Makes the next calls of its script on each turn, then says "done". `seen` has each turn's input."""

    script: list = []  # noqa: RUF012
    seen: list = []  # noqa: RUF012
    usage: dict | None = None

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools):
        return self.bind(tools=[tool if isinstance(tool, dict) else {"name": tool.name} for tool in tools])

    def with_structured_output(self, schema):
        return RunnableLambda(lambda messages: schema(heard=[message.content for message in messages]))

    def _generate(self, messages, stop=None, run_manager=None, **bound):
        turn = len(self.seen)
        self.seen.append([message.content for message in messages])
        calls = self.script[turn] if turn < len(self.script) else []
        reply = AIMessage("" if calls else "done", tool_calls=calls, usage_metadata=self.usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])
