"""For the tests that serve the graphs of chatting.py, which only a server may import."""

from pathlib import Path

AGENT, COUNTER = (f"{Path(__file__).with_name('chatting.py')}:{name}" for name in ("agent", "counter"))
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
