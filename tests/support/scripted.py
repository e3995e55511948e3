"""A chat model that gives set replies, for agents that are built by other libraries."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


def calling(name, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call-{name}"}])


class Scripted(BaseChatModel):
    """Its reply is chosen by how many it has given in the conversation, so a resume changes nothing."""

    replies: list
    asked: list = []  # noqa: RUF012  (pydantic copies it)
    _llm_type = property(lambda self: "scripted")

    def bind_tools(self, tools, **more):
        return self

    def _generate(self, messages, *args, **more):
        self.asked.append(messages)
        reply = self.replies[sum(isinstance(message, AIMessage) for message in messages)]
        message = AIMessage(reply) if isinstance(reply, str) else reply.model_copy(deep=True)
        return ChatResult(generations=[ChatGeneration(message=message)])
