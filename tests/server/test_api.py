"""Assistants, threads and runs, through the official client."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import httpx
import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError, UnprocessableEntityError
from support.serving import until

import retoma
from retoma import START, StateGraph
from retoma._runs.submitting import read
from retoma.errors import RetomaWarning
from retoma.types import interrupt


def start(api, graph, name, **more):
    return api.client.runs.wait(name, graph, input={"name": name}, if_not_exists="create", **more)


def test_assistants_are_the_served_graphs(sqlite_server):
    assistants = sqlite_server.client.assistants
    page = assistants.search(limit=2, response_format="object")
    assert [a["graph_id"] for a in page["assistants"]] == ["plain", "gated"] and page["next"] == "2"
    (found,) = assistants.search(graph_id="nested")
    assert assistants.get(found["assistant_id"]) == assistants.get("nested") == found
    assert "inner:ask" in [node["id"] for node in assistants.get_graph("nested", xray=True)["nodes"]]
    assert "inner" in [node["id"] for node in assistants.get_graph("nested")["nodes"]]
    assert set(assistants.get_schemas("plain")["state_schema"]["properties"]) == {"name", "log"}
    with pytest.raises(NotFoundError, match="no assistant"):
        assistants.get("os:system")


def test_the_sync_client_runs_answers_and_forks(api):
    threads, runs = api.client.threads, api.client.runs
    thread = threads.create(metadata={"user": "u1"})
    assert (thread["status"], thread["values"]) == ("idle", None)
    thread = thread["thread_id"]
    assert threads.get_state(thread)["values"] == {} and threads.get_history(thread) == []

    (question,) = runs.wait(thread, "approval", input={"log": ["in"]})["__interrupt__"]
    assert question["value"] == "Send it?"
    paused, state = threads.get(thread), threads.get_state(thread)
    assert paused["status"] == "interrupted" and [*paused["interrupts"].values()] == [[question]]
    assert state["next"] == ["ask"] and state["interrupts"] == [question]

    copy = threads.copy(thread)
    assert copy["metadata"]["user"] == "u1"
    assert runs.wait(thread, "approval", command={"resume": "yes"}) == {"log": ["in", "a", "yes", "b"]}
    assert runs.wait(copy["thread_id"], "approval", command={"resume": "no"})["log"][2] == "no"
    assert [run["status"] for run in runs.list(thread)] == ["success", "success"]
    assert threads.get(thread)["status"] == "idle"

    other = runs.wait(thread, "approval", command={"resume": "later"}, checkpoint=state["checkpoint"])
    assert other == {"log": ["in", "a", "later", "b"]}
    threads.delete(thread)
    with pytest.raises(NotFoundError):
        threads.get(thread)
    assert runs.list(threads.create(thread_id=thread)["thread_id"]) == []


def test_the_async_client_streams_answers_and_forks(api):
    async def main():
        async with api.async_client() as client:
            thread = (await client.threads.create())["thread_id"]
            stream = client.runs.stream(thread, "approval", input={"log": []}, stream_mode="updates")
            async for part in stream:
                if "__interrupt__" in part.data:  # at once, with the stream still open
                    answer = {part.data["__interrupt__"][0]["id"]: "yes"}
                    run = await client.runs.create(thread, "approval", command={"resume": answer})
            assert await client.runs.join(thread, run["run_id"]) == {"log": ["a", "yes", "b"]}

            history = await client.threads.get_history(thread)
            assert [state["next"] for state in history] == [[], ["b"], ["ask"], ["a"], ["__start__"]]
            edit = await client.threads.update_state(
                thread, {"log": ["x"]}, checkpoint=history[1]["checkpoint"]
            )
            forked = await client.runs.wait(thread, "approval", checkpoint=edit["checkpoint"])
            assert forked == {"log": ["a", "yes", "x", "b"]}
            replayed = await client.runs.wait(thread, "approval", checkpoint_id=history[1]["checkpoint_id"])
            assert replayed == {"log": ["a", "yes", "b"]}

    asyncio.run(main())


def test_history_is_paged_and_a_checkpoint_can_be_read_and_copied(api, name):
    start(api, "plain", name)
    threads = api.client.threads
    newest, middle = threads.get_history(name, limit=2)
    assert newest["parent_checkpoint"] == middle["checkpoint"]
    assert [s["metadata"]["step"] for s in threads.get_history(name, before=middle["checkpoint"])] == [0, -1]
    assert threads.get_history(name, metadata={"step": 1}) == [middle]
    assert threads.get_state(name, checkpoint_id=middle["checkpoint_id"])["values"]["log"] == ["a"]
    copy = api.http.post(f"/threads/{name}/copy", json={"checkpoint_id": middle["checkpoint_id"]}).json()
    assert api.client.runs.wait(copy["thread_id"], "plain")["log"] == ["a", "b"]
    assert api.marks(name) == ["a", "b", "b"]
    with pytest.raises(NotFoundError, match="no checkpoint"):
        threads.get_state(name, checkpoint_id="nonsense")


def test_a_failed_run_reports_its_error_and_resumes(api, name):
    with pytest.raises(Exception, match="ValueError: not yet"):
        start(api, "flaky", name)
    assert api.client.threads.get(name)["status"] == "error"
    assert api.client.runs.list(name, status="error")[0]["error"]["message"] == "not yet"
    api.release(name)
    assert api.client.runs.wait(name, "flaky")["log"] == ["a", "flake"]
    assert api.marks(name) == ["a"]
    with pytest.raises(ConflictError, match="nothing to continue"):
        api.client.runs.create(name, "flaky")


def test_input_that_the_graph_refuses_fails_its_run_and_frees_the_thread(api, name):
    with pytest.raises(Exception, match="InvalidUpdateError"):
        api.client.runs.wait(name, "plain", input=[1], if_not_exists="create")
    assert start(api, "plain", name)["log"] == ["a", "b"]


def test_a_busy_thread_rejects_or_enqueues(api, name):
    runs, first = api.client.runs, api.begin("gated", name)
    api.wait_until_held(name)
    for refused in (
        lambda: runs.create(name, "plain", input={}),
        lambda: runs.create(name, "gated", multitask_strategy="enqueue"),
        lambda: api.client.threads.update_state(name, {"log": ["x"]}),
        lambda: api.client.threads.delete(name),
    ):
        with pytest.raises(ConflictError, match=first):
            refused()
    queued = [runs.create(name, "plain", input={"log": [n]}, multitask_strategy="enqueue") for n in range(3)]
    runs.cancel(name, queued[1]["run_id"], wait=True)
    assert [run["status"] for run in runs.list(name)] == ["pending", "interrupted", "pending", "running"]
    assert api.client.threads.get(name)["status"] == "busy"
    api.release(name)
    assert runs.join(name, queued[2]["run_id"])["log"] == ["a", "b", "wait", "c", 0, "a", "b", 2, "a", "b"]
    assert runs.join(name, first)["log"] == ["a", "b", "wait", "c"]


def test_a_cancelled_run_keeps_its_finished_work(api, name):
    run = api.begin("gated", name)
    api.wait_until_held(name)
    api.client.runs.cancel(name, run, wait=True)
    assert api.client.runs.get(name, run)["status"] == "interrupted"
    assert api.client.threads.get(name)["status"] == "interrupted"
    with pytest.raises(ConflictError, match="ended already"):
        api.client.runs.cancel(name, run)
    api.client.runs.create(name, "gated")
    api.wait_until_held(name, 2)
    assert api.http.post(f"/threads/{name}/cancel?wait=true").status_code == 204
    api.release(name)
    assert api.client.runs.wait(name, "gated")["log"] == ["a", "b", "wait", "c"]
    assert api.marks(name) == ["a", "b", "wait", "wait", "wait", "c"]


@pytest.mark.parametrize("strategy", ["reject", "enqueue"])
def test_of_simultaneous_approvals_one_acts_and_the_others_are_told_why_not(api, name, strategy):
    def approve(answer):
        try:
            return api.client.runs.create(
                name, "approval", command={"resume": answer}, multitask_strategy=strategy
            )
        except ConflictError as error:
            assert "did not act" in str(error)

    start(api, "approval", name)
    with ThreadPoolExecutor(6) as pool:
        replies = dict(zip("uvwxyz", pool.map(approve, "uvwxyz"), strict=True))
    ((answer, run),) = [(answer, run) for answer, run in replies.items() if run]
    assert api.client.runs.join(name, run["run_id"])["log"] == ["a", answer, "b"]
    assert api.marks(name) == ["a", f"acted on {answer}", "b"]
    assert approve(answer) is None


def test_an_answer_by_id_cannot_reach_a_later_question(api, name):
    api.release(name)
    (first,) = start(api, "gated_approval", name)["__interrupt__"]
    api.client.runs.wait(name, "gated_approval", command={"resume": {first["id"]: "one"}})
    with pytest.raises(ConflictError, match="answered already"):
        api.client.runs.create(name, "gated_approval", command={"resume": {first["id"]: "one"}})
    body = {"assistant_id": "gated_approval", "command": {"resume": None}}
    assert api.http.post(f"/threads/{name}/runs/wait", json=body).json()["log"] == ["one", "wait", None]


def answer_yes(api, name, **more):
    return api.client.runs.wait(name, "asking_configured", command={"resume": "yes"}, **more)["log"][-3:]


def test_an_answer_inherits_the_config_and_context_that_it_leaves_out(api, name):
    start(api, "asking_configured", name, config={"configurable": {"tone": "dry"}})
    api.client.threads.update_state(name, {"name": name})
    assert answer_yes(api, name) == ["dry", 0, 0]
    assert answer_yes(api, name, config={"tags": ["its own"]}) == [None, 0, 0]

    start(api, "asking_configured", name, context={"tone": "warm"})
    assert answer_yes(api, name, config={"tags": ["its own"]}) == answer_yes(api, name) == ["warm", 0, 0]
    start(api, "asking_configured", name)
    assert answer_yes(api, name) == [None, 0, 0]


def test_an_answer_names_the_secrets_that_it_could_not_inherit(sqlite_server, name):
    config, context = {"configurable": {"api_key": "hidden"}}, {"tone": "dry", "password": "hidden"}
    start(sqlite_server, "asking_configured", name, config=config, context=context)
    assert answer_yes(sqlite_server, name, config=config) == ["dry", 6, 0]
    run = sqlite_server.client.runs.list(name)[0]
    assert run["withheld"] == ["context.password", "config.configurable.api_key"]
    assert f"{run['run_id']} goes on without 'context.password'," in " ".join(sqlite_server.log.split())


@pytest.mark.parametrize("deleted", [False, True])
def test_an_answer_inherits_nothing_from_the_run_of_another_input(sqlite_server, name, deleted):
    start(sqlite_server, "asking_configured", name, context={"tone": "dry"})
    answer_yes(sqlite_server, name)
    answer_yes(sqlite_server, name)
    builder = StateGraph(TypedDict("Named", {"name": str})).add_node("ask", lambda _: interrupt("Send it?"))
    with retoma.open_checkpointer(sqlite_server.db) as saver:
        if deleted:
            saver.delete_thread(name)
        # This other graph lacks the keys of the first.
        with contextlib.nullcontext() if deleted else pytest.warns(RetomaWarning, match="data for 'log'"):
            builder.add_edge(START, "ask").compile(saver).invoke({"name": name}, {"thread_id": name})
    assert answer_yes(sqlite_server, name) == [None, 0, 0]


def test_a_run_that_used_up_its_budget_goes_on_under_a_larger_one(sqlite_server, name):
    def resume(**budget):
        body = {"assistant_id": "budgeted", "budget": budget}
        return sqlite_server.http.post(f"/threads/{name}/runs/wait", json=body).json()

    with pytest.raises(Exception, match="steps=1"):
        start(sqlite_server, "budgeted", name)
    assert [resume(steps=bad)["code"] for bad in (-1, True, "9")] == ["invalid"] * 3
    assert resume(dollars=1)["code"] == "not_supported"
    assert "steps=2" in resume(steps=2)["__error__"]["message"]
    assert "steps=2" in resume()["__error__"]["message"]
    assert resume(steps=3)["log"] == sqlite_server.marks(name) == ["a", "b", "c"]
    with retoma.open_checkpointer(sqlite_server.db) as saver:
        assert read(saver._backend, name).run.budget["tokens"] == 7


def test_several_questions_are_answered_by_id(sqlite_server, name):
    asked = start(sqlite_server, "fanned", name)["__interrupt__"]
    with pytest.raises(ConflictError, match=asked[1]["id"]):
        sqlite_server.client.runs.create(name, "fanned", command={"resume": "yes"})
    answers = {question["id"]: n for n, question in enumerate(asked)}
    assert sqlite_server.client.runs.wait(name, "fanned", command={"resume": answers})["log"] == ["a", 0, 1]


def test_breakpoints_commands_and_a_subgraphs_state(sqlite_server, name):
    client = sqlite_server.client
    assert start(sqlite_server, "nested", name, interrupt_before=["inner"])["log"] == ["a"]
    client.runs.wait(name, "nested", command={"update": {"log": ["x"]}})
    (task,) = client.threads.get_state(name, subgraphs=True)["tasks"]
    assert task["state"]["next"] == ["ask"] and task["state"]["values"]["log"] == ["a", "x"]
    assert client.threads.get_state(name, checkpoint=task["checkpoint"])["next"] == ["ask"]
    sent = client.runs.wait(None, "plain", command=None, input={})
    assert sent == {"log": ["a", "b"]}
    start(sqlite_server, "plain", other := f"{name}-2")
    assert client.runs.wait(other, "plain", command={"goto": {"node": "b", "input": {}}})["log"] == [*"abb"]
    with pytest.raises(UnprocessableEntityError, match="nowhere"):
        client.runs.create(other, "plain", input={}, interrupt_before=["nowhere"])


def test_a_command_can_open_a_thread_but_an_answer_cannot(sqlite_server):
    runs = sqlite_server.client.runs
    assert runs.wait(None, "plain", command={"update": {"log": ["x"]}}) == {"log": ["x", "a", "b"]}
    with pytest.raises(ConflictError, match="never run"):
        runs.create(None, "plain", command={"resume": "yes"})


def test_input_for_a_checkpoint_that_was_refused_goes_there_when_it_is_continued(sqlite_server, name):
    start(sqlite_server, "plain", name)
    runs, past = sqlite_server.client.runs, sqlite_server.client.threads.get_history(name)[1]["checkpoint"]
    with pytest.raises(Exception, match="TypeError"):
        runs.wait(name, "typed", input={"log": ["x"]}, checkpoint=past, context={"unknown": 1})
    assert runs.wait(name, "typed", context={"tone": "dry"})["log"] == ["a", "x", "dry"]


def test_an_edit_can_begin_a_thread_and_a_bad_one_changes_nothing(api):
    threads = api.client.threads
    thread = threads.create(graph_id="plain")["thread_id"]
    threads.update_state(thread, {"log": ["x"]}, as_node="a")
    with pytest.raises(UnprocessableEntityError, match="TypeError"):
        threads.update_state(thread, {"log": 1})
    assert api.client.runs.wait(thread, "plain") == {"log": ["x", "b"]}
    with pytest.raises(ConflictError, match="graph_id"):
        threads.update_state(threads.create()["thread_id"], {})


def test_a_thread_from_python_shows_up_and_can_be_answered(api, name):
    thread = f"a/b %2F {name} é"
    builder = StateGraph(dict).add_node("other", lambda state: {"got": interrupt("Well?")})
    with retoma.open_checkpointer(api.db) as saver:
        builder.add_edge(START, "other").compile(saver).invoke({"n": (1, 2)}, {"thread_id": thread})
        assert api.client.threads.search(status="interrupted", limit=1)[0]["thread_id"] == thread
        state = api.client.threads.get_state(thread)
        assert (state["values"], state["next"]) == ({"n": [1, 2]}, ["other"])
        assert state["interrupts"][0]["value"] == "Well?"
        with pytest.raises(ConflictError):
            api.client.threads.create(thread_id=thread)
        api.client.threads.update(thread, metadata={"old": True})
        saver.delete_thread(thread)
        assert api.client.threads.search(ids=[thread]) == []

        start(api, "approval", thread)
        assert "old" not in api.client.threads.get(thread)["metadata"]
        saver.copy_thread(thread, name)
    assert api.client.runs.wait(name, "approval", command={"resume": "yes"})["log"] == ["a", "yes", "b"]


def test_threads_are_searched_by_metadata_and_status_a_page_at_a_time(api, name):
    threads = api.client.threads
    ids = [
        threads.create(thread_id=f"{name}{n}", metadata={"team": name, "n": n})["thread_id"] for n in range(4)
    ]
    start(api, "approval", ids[0])
    start(api, "plain", ids[1])

    def found(**query):
        return [thread["thread_id"] for thread in threads.search(**query, select=["thread_id"])]

    newest_first = [ids[1], ids[0], ids[3], ids[2]]
    assert found(metadata={"team": name}) == found(limit=4) == newest_first
    assert found(limit=2, offset=1) == found(metadata={"team": name}, limit=2, offset=1) == newest_first[1:3]
    assert found(metadata={"team": name}, sort_order="asc") == newest_first[::-1]
    assert found(status="idle", limit=3) == [ids[1], ids[3], ids[2]]
    assert (
        found(metadata={"team": name, "graph_id": "approval"})
        == found(ids=ids, status="interrupted")
        == ids[:1]
    )
    threads.update(ids[2], metadata={"n": 3})
    assert found(metadata={"team": name, "n": 3}) == [ids[3], ids[2]]
    assert threads.create(thread_id=ids[2], if_exists="do_nothing")["metadata"]["n"] == 3


def test_a_run_goes_on_when_its_client_leaves_unless_told_otherwise(sqlite_server, name):
    for thread, choice in ((name, "continue"), (f"{name}-2", "cancel")):
        body = {"assistant_id": "gated", "input": {"name": thread}, "if_not_exists": "create"}
        with sqlite_server.http.stream(
            "POST", f"/threads/{thread}/runs/wait", json={**body, "on_disconnect": choice}
        ):
            sqlite_server.wait_until_held(thread)
    until(lambda: sqlite_server.client.runs.list(f"{name}-2")[0]["status"] == "interrupted")
    sqlite_server.release(name)
    until(lambda: sqlite_server.client.runs.list(name)[0]["status"] == "success")


def test_anything_else_is_clearly_not_supported(sqlite_server, name):
    client = sqlite_server.client
    for call in (
        lambda: client.threads.get(name, include=["other"]),
        lambda: client.assistants.search(select=["nmae"]),
        lambda: client.runs.create(name, "plain", input={}, on_completion="delete"),
        lambda: [*client.runs.stream(None, "plain", input={}, feedback_keys=["thumbs"])],
    ):
        with pytest.raises(httpx.HTTPStatusError, match="not supported"):
            call()
    document = sqlite_server.http.get("/openapi.json").json()
    assert "/threads/{thread_id}/runs/wait" in document["paths"]
