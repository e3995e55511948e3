"""A chat on a fleet: the worker stores its tokens, and the server in front streams them."""

import pytest
from support.chats import AGENT, TOKENS, heard_until, say, text_of
from support.serving import Server


@pytest.mark.filterwarnings("ignore:`client.threads.stream")
def test_a_workers_tokens_reach_the_servers_clients(site):
    site.workers.start(AGENT)
    options = ("--temporal", site.temporal.address, "--task-queue", site.queue)
    with Server(site.folder, AGENT, *options, db=site.db) as server:
        ask = {"input": say("hold t"), "stream_mode": TOKENS, "if_not_exists": "create"}
        stream = server.client.runs.stream("t", "agent", **ask)
        parts = heard_until(stream, "one two three")
        server.release("t")
        parts += stream
        assert text_of(parts) == parts[-1].data["messages"][-1]["content"] == "one two three four five"

        with server.client.threads.stream("t", assistant_id="agent") as thread:
            thread.run.start(input=say("again"))
            assert ["".join(message.text) for message in thread.messages] == ["I heard: again"]
    assert "Traceback" not in site.workers.logs()
