"""The names of `langchain_core.messages`, imported when one is first used.

Annotations can mention them too: `typing.get_type_hints` then does the import, not `import retoma.graph`.
"""

from typing import TYPE_CHECKING, Any

from retoma._common.reporting import install_hint

if TYPE_CHECKING:
    from langchain_core.messages import AnyMessage as AnyMessage
    from langchain_core.messages import BaseMessage as BaseMessage
    from langchain_core.messages import BaseMessageChunk as BaseMessageChunk
    from langchain_core.messages import RemoveMessage as RemoveMessage
    from langchain_core.messages import convert_to_messages as convert_to_messages
    from langchain_core.messages import convert_to_openai_messages as convert_to_openai_messages
    from langchain_core.messages import message_chunk_to_message as message_chunk_to_message


def __getattr__(name: str) -> Any:
    if name.startswith("_"):  # tools that walk every module ask for __path__ and the like
        raise AttributeError(name)
    try:
        from langchain_core import messages
    except ImportError as error:
        raise ImportError(
            "add_messages and MessagesState need langchain-core. " + install_hint("langchain")
        ) from error
    globals()[name] = found = getattr(messages, name)
    return found
