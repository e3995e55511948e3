import pytest
from support.client_checks import checks, unique
from support.serving import until


@checks("runs.stream", "runs.join_stream")
def a_stream_is_rejoined_where_it_was_left(client, served):
    ask = {"input": {}, "stream_mode": ["updates", "tasks"], "if_not_exists": "create"}
    about, *parts = client.runs.stream(thread := unique(), "echo", **ask)
    assert [part.event for part in parts] == ["tasks", "updates", "tasks"] * 2
    assert list(client.runs.join_stream(thread, about.data["run_id"], last_event_id=parts[1].id)) == parts[2:]


@checks("runs.join_stream")
def a_client_that_leaves_may_cancel_its_run(client, served):
    run = served.begin("gated", thread := unique())
    stream = client.runs.join_stream(thread, run, cancel_on_disconnect=True)
    assert next(stream).event == "metadata"
    stream.close()
    until(lambda: client.runs.get(thread, run)["status"] == "interrupted")


@checks("threads.join_stream")
def a_thread_tells_of_its_runs(client, served):
    run = served.begin("gated", thread := unique())
    stream = client.threads.join_stream(thread, stream_mode="lifecycle")
    assert next(stream).data["run_id"] == run
    served.release(thread)
    assert next(stream).data == {"status": "run_done", "run_id": run}
    stream.close()


@checks("threads.stream")
def a_thread_is_driven_by_commands(client, served):
    served.release(name := unique())
    with pytest.deprecated_call():
        session = client.threads.stream(assistant_id="asks")
    with session as thread:
        thread.run.start(input={"name": name})
        assert list(thread.values)[-1]["name"] == name
        assert [question["value"] for question in thread.interrupts] == ["Send it?"]
        thread.run.respond("yes")
        assert thread.output["log"] == ["yes", "wait"]
