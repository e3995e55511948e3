"""A process is killed during its third call. Run as a script, this file is that process."""

import asyncio
import sys
import threading

import pytest
from support.driving import config
from support.killing import child
from support.provider import Provider, Reply

from retoma import open_checkpointer
from retoma.graph import START, MessagesState, StateGraph
from retoma.models import load_model


def chat(spec, url, db, driver, input):
    model = load_model(spec, base_url=url)

    def node(state):
        first = model.invoke("one")
        second = "".join(chunk.text for chunk in model.stream(["one", first, "two"]))
        return {"messages": [first, second, model.invoke(second)]}

    async def async_node(state):
        first = await model.ainvoke("one")
        second = "".join([chunk.text async for chunk in model.astream(["one", first, "two"])])
        return {"messages": [first, second, await model.ainvoke(second)]}

    builder = StateGraph(MessagesState).add_node("node", node if driver == "sync" else async_node)
    with open_checkpointer(db) as saver:
        app = builder.add_edge(START, "node").compile(checkpointer=saver)
        return app.invoke(input, config()) if driver == "sync" else asyncio.run(app.ainvoke(input, config()))


@pytest.mark.parametrize(("api", "driver"), [("openai", "sync"), ("anthropic", "async")])
def test_only_the_request_in_doubt_is_made_again(api, driver, tmp_path):
    script = Reply("a"), Reply("b c"), Reply("lost", hold=threading.Event()), Reply("d")
    with Provider(*script) as provider:
        arguments = f"{api}:name", provider.url + "/v1", tmp_path / "runs.db", driver
        with child(__file__, *arguments) as process:
            provider.wait_for(3, timeout=90)
            process.kill()
        result = chat(*arguments, None)
    assert [message.text for message in result["messages"]] == ["a", "b c", "d"]
    _, _, in_doubt, again = provider.requests
    assert again.body == in_doubt.body


if __name__ == "__main__":
    chat(*sys.argv[1:], {"messages": []})
