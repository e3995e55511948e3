"""For the tests that serve the graphs of chatting.py, which only a server may import."""

from pathlib import Path

_HERE = Path(__file__).parent
AGENT, CROWDED = f"{_HERE}/chatting.py:agent", f"{_HERE}/chatting.py:crowded"
COUNTER, FUNCTIONAL = f"{_HERE}/counting.py:counter", f"{_HERE}/counting.py:functional"
TOKENS = ["values", "messages-tuple"]


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def text_of(parts):
    return "".join(part.data[0]["content"] for part in parts if part.event == "messages")


def heard_until(stream, text, *, leave=False):
    """The parts of a stream, until its tokens make this text."""
    parts = []
    while text_of(parts) != text:
        parts.append(next(stream))
    if leave:
        stream.close()
    return parts
