"""Agents whose tool calls LangChain's own middleware holds for review. The input lists the calls to make."""

import json

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class Obedient(BaseChatModel):
    _llm_type = property(lambda self: "obedient")

    def bind_tools(self, tools, **more):
        return self

    def _generate(self, messages, *args, **more):
        wanted = json.loads(messages[0].text) if len(messages) == 1 else []
        calls = [{"name": name, "args": args, "id": f"call-{n}"} for n, (name, args) in enumerate(wanted)]
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage("" if calls else "Done.", tool_calls=calls))]
        )


def transfer(details: dict):
    """Move money."""
    return f"moved {details}"


def erase(path: str):
    """Erase a file."""
    return f"erased {path}"


def _agent(mode):
    limits = {"transfer": True, "erase": {"allowed_decisions": ["approve", "reject"]}}
    review = HumanInTheLoopMiddleware(limits, interrupt_mode=mode)
    return create_agent(Obedient(), [transfer, erase], middleware=[review])


reviewed, one_by_one = _agent("batched"), _agent("per_call")

SERVED = ["reviewed", "one_by_one"]
