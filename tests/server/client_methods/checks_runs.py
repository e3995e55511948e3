from support.client_checks import checks, refused, unique
from support.serving import until


def statuses(client, thread):
    return [run["status"] for run in reversed(client.runs.list(thread))]


def checkpoints(client, thread):
    return [state["checkpoint_id"] for state in client.threads.get_history(thread, limit=100)]


@checks("runs.create", "runs.get", "runs.list", "runs.join", "runs.delete")
def a_second_message_waits_its_turn(client, served):
    first = served.begin("gated", thread := unique())
    second = client.runs.create(thread, "echo", input={"name": "next"}, metadata={"a": 1})["run_id"]
    [waiting] = client.runs.list(thread, status="pending", select=["run_id", "kwargs"])
    assert (waiting["run_id"], waiting["kwargs"]["input"]) == (second, {"name": "next"})
    with refused(409):
        client.runs.delete(thread, second)
    served.release(thread)
    assert client.runs.join(thread, second)["log"] == ["first", "wait", "first", "second"]
    assert client.runs.get(thread, second)["metadata"] == {"a": 1}
    client.runs.delete(thread, second)
    assert [run["run_id"] for run in client.runs.list(thread)] == [first]


@checks("runs.wait")
def an_answer_may_come_with_an_empty_input(client, served):
    served.release(thread := unique())
    client.runs.wait(thread, "asks", input={"name": thread}, if_not_exists="create")
    assert client.runs.wait(thread, "asks", input={}, command={"resume": "yes"})["log"] == ["yes", "wait"]
    with refused(422, "langsmith_tracer"):
        client.runs.wait(thread, "echo", input={}, langsmith_tracing={"project_name": "p"})


@checks()
def a_calling_graph_that_resumes_does_not_start_afresh(client, served):
    """These are the keys that LangGraph's own `RemoteGraph` sends as a node."""

    def call(**answers):
        config = {"configurable": {"__pregel_resuming": True, "__pregel_resume_map": answers}}
        return client.runs.wait(thread, "asks", input=input, config=config, if_not_exists="create")

    served.release(thread := unique())
    input = {"name": thread, "log": ["input"]}
    [question] = call()["__interrupt__"]
    assert call(**{unique(): "for another node"})["__interrupt__"] == [question]
    assert call(**{question["id"]: "yes"})["log"] == ["input", "yes", "wait"]


@checks()
def a_run_with_no_thread_leaves_none_unless_asked(client, served):
    def is_kept(graph, **options):
        made = []
        client.runs.wait(None, graph, input={}, on_run_created=made.append, **options)
        return bool(client.threads.search(ids=[made[0]["thread_id"]]))

    assert not is_kept("echo")
    assert is_kept("echo", on_completion="keep")
    assert is_kept("asks")  # it waits for an answer


@checks("runs.create_batch")
def a_batch_is_checked_whole(client, served):
    thread, mark = client.threads.create()["thread_id"], {"batch": unique()}
    one = {"assistant_id": "echo", "thread_id": thread, "input": {"name": "one"}}
    with refused(404):
        client.runs.create_batch([one, {"assistant_id": "absent"}])
    assert client.runs.list(thread) == []
    as_javascript_sends = {"assistantId": "echo", "assistant_id": "echo", "onCompletion": "keep"}
    runs = client.runs.create_batch(
        [one, {**as_javascript_sends, "input": {"name": "two"}, "metadata": mark}]
    )
    assert [client.runs.join(run["thread_id"], run["run_id"])["name"] for run in runs] == ["one", "two"]
    with refused(404, f"on '{thread}'"):
        client.runs.create_batch([one, {**one, "thread_id": unique()}])


@checks("runs.cancel", "runs.cancel_many")
def runs_are_cancelled_alone_or_together(client, served):
    thread = unique()
    first, second, _, _ = (served.begin("gated", thread) for _ in range(4))
    served.wait_until_held(thread)
    client.runs.cancel_many(thread_id=thread, run_ids=[second])
    until(lambda: statuses(client, thread) == ["running", "interrupted", "pending", "pending"])
    client.runs.cancel_many(thread_id=thread, status="pending")
    until(lambda: statuses(client, thread) == ["running", *["interrupted"] * 3])
    client.runs.cancel(thread, first, wait=True)
    assert client.threads.get_state(thread)["next"] == ["wait"]
    with refused(422):
        client.runs.cancel_many()


@checks()
def interrupting_keeps_finished_work(client, served):
    served.begin("gated", thread := unique())
    served.begin("gated", thread, after_seconds=600)
    served.wait_until_held(thread)
    output = client.runs.wait(thread, "echo", input={}, multitask_strategy="interrupt")
    assert output["log"] == ["first", "first", "second"]
    assert statuses(client, thread) == ["interrupted", "interrupted", "success"]


@checks()
def a_rollback_leaves_no_trace_of_a_run_without_effects(client, served):
    run = served.begin("gated", thread := unique())
    served.wait_until_held(thread)
    output = client.runs.wait(thread, "echo", input={}, multitask_strategy="rollback")
    assert output == {"log": ["first", "second"]}
    assert (statuses(client, thread), len(checkpoints(client, thread))) == (["success"], 4)
    with refused(404):
        client.runs.get(thread, run)


@checks()
def a_rollback_names_the_effects_that_ran(client, served):
    client.runs.wait(thread := unique(), "echo", input={}, if_not_exists="create")
    state, history, keys = client.threads.get_state(thread), checkpoints(client, thread), set()
    for times in (1, 2):
        run = served.begin("pays", thread)
        served.wait_until_held(thread, times)
        client.runs.cancel(thread, run, wait=True, action="rollback")
        assert (client.threads.get_state(thread), checkpoints(client, thread)) == (state, history)
        [effect] = client.runs.get(thread, run)["error"]["effects"]
        assert effect["name"].endswith("charge") and effect["status"] == "finished"
        keys.add(effect["id"])
    assert len(keys) == served.marks(thread).count("charged") == 2
    found = client.threads.get(thread)
    assert found["status"] == "idle"
    assert run in found["warnings"][-1]["message"] and "charge" in found["warnings"][-1]["message"]


@checks()
def rolling_back_an_answer_opens_its_question_again(client, served):
    asked = client.runs.wait(thread := unique(), "asks", input={"name": thread}, if_not_exists="create")
    run = client.runs.create(thread, "asks", command={"resume": "yes"})["run_id"]
    served.wait_until_held(thread)
    client.runs.cancel(thread, run, wait=True, action="rollback")
    assert client.threads.get(thread)["status"] == "interrupted"
    served.release(thread)
    answer = {asked["__interrupt__"][0]["id"]: "no"}
    assert client.runs.wait(thread, "asks", command={"resume": answer})["log"] == ["no", "wait"]


@checks()
def a_runs_webhook_must_be_listed(client, served):
    path = f"/{unique()}?key=1"
    run = client.runs.create(None, "echo", input={}, webhook=served.hooks + path)
    [body] = until(lambda: [body for to, body in served.posts if to == f"/hooks{path}"])
    assert (body["run_id"], body["status"]) == (run["run_id"], "success")
    assert body["values"] == {"log": ["first", "second"]}
    for rest in ("-other", "/../other", "/%2e%2e/other", "/%252e%252e/other"):
        with refused(422, "--allow-webhook"):
            client.runs.create(None, "echo", input={}, webhook=served.hooks + rest)
