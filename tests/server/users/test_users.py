"""The `auth` of a langgraph.json: who gets in, what the handlers' filters do, and what a run is told."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.requests import Request
from support.serving import until
from support.users import PROOF, Guarded, ok, run

from retoma import START, StateGraph
from retoma._runs.user import User
from retoma.checkpoint.sqlite import SqliteSaver
from retoma.server._errors import Refusal
from retoma.server._users import OPERATOR, rules
from retoma.server._users.access import Access, Filter

ALICE = {"user": ["alice", "red", "alice"], "has_credential": True, "owner": "alice", "headers": {}}


def test_the_handler_decides_who_gets_in(guarded):
    stranger = guarded.user(None)
    refused = stranger.post("/threads", json={}, headers={"Authorization": "Bearer alice-guesses"})
    assert (refused.status_code, refused.json()["detail"]) == (401, "Who are you?")
    assert refused.headers["x-hint"] == "sign in"
    assert stranger.post("/threads", json={}).status_code == 401  # on which the handler itself fails
    assert ok(stranger.get("/ok")) == {"ok": True}
    assert guarded.user("reader").post("/threads", json={}).status_code == 403


def test_a_run_knows_its_user_whatever_the_client_claims(guarded, name):
    alice = guarded.user("alice")
    claims = {"langgraph_auth_user": {"identity": "bob"}, "langgraph_auth_user_id": "bob", "x-plan": "gold"}
    config = {"configurable": claims, "metadata": {"owner": "bob"}}
    assistant = ok(alice.post("/assistants", json={"graph_id": "who", "config": config}))["assistant_id"]
    with_secret = {**config, "configurable": {**claims, "api_key": "stays-in-memory"}}
    for body in ({"config": config}, {"config": with_secret}, {"assistant_id": assistant}):
        assert ok(run(alice, name, metadata={"owner": "bob"}, **body))["seen"][-1] == ALICE
    assert ok(alice.get(f"/threads/{name}"))["metadata"]["owner"] == "alice"
    assert (
        ok(alice.patch(f"/threads/{name}", json={"metadata": {"owner": "bob"}}))["metadata"]["owner"]
        == "alice"
    )


def test_chosen_headers_reach_the_run(guarded, name):
    headers = {"X-Plan": "basic", "X-Private": "no", "X-Api-Key": "no", "Other": "no"}
    assert ok(run(guarded.user("alice"), name, headers=headers))["seen"][0]["headers"] == {"x-plan": "basic"}


def test_the_operator_sees_all_and_continues_a_run_as_its_user(guarded, name):
    ok(run(guarded.user("alice"), name, input={"asks": True}))
    assert ok(run(guarded.http, name, command={"resume": 1}))["seen"] == [{**ALICE, "has_credential": False}]
    assert ok(run(guarded.http, name, input={"asks": False}))["seen"][-1]["user"] is None


def test_a_reader_of_a_shared_thread_cannot_change_it(guarded, name):
    alice, reader = guarded.user("alice"), guarded.user("reader")
    ok(alice.post("/threads", json={"thread_id": name, "metadata": {"readers": ["x", "reader"]}}))
    ok(alice.post("/threads", json={"metadata": {"readers": "reader"}}))
    started = f"/threads/{name}/runs/{ok(run(alice, name, ''))['run_id']}"
    assert ok(reader.get(f"{started}/join"))["seen"] == [ALICE]
    assert [thread["thread_id"] for thread in ok(reader.post("/threads/search", json={"limit": 1}))] == [name]
    assert [row["thread"] for row in ok(reader.get("/inspector/threads"))["threads"]] == [name]
    assert run(reader, name).status_code == 403
    assert reader.delete(f"/threads/{name}").status_code == 404
    assert reader.get(f"{started}/join?cancel_on_disconnect=true").status_code == 404


def test_a_thread_made_outside_is_hidden_even_with_no_filter(guarded, name):
    with SqliteSaver.from_conn_string(guarded.db) as saver:
        graph = StateGraph(dict).add_node("n", dict).add_edge(START, "n").compile(checkpointer=saver)
        graph.invoke({}, {"configurable": {"thread_id": name}})
    auditor, alice, thread = guarded.user("auditor"), guarded.user("alice"), f"/threads/{name}"
    for _ in ("as it was made", "once the server has a row for it"):
        assert auditor.get(thread).status_code == run(alice, name).status_code == 404
        assert ok(auditor.post("/threads/search", json={"ids": [name]})) == []
        assert ok(guarded.http.patch(thread, json={"metadata": {"a": 1}}))["metadata"] == {"a": 1}
    ok(guarded.http.patch(thread, json={"metadata": {"owner": "alice"}}))
    ok(alice.get(thread))


def test_one_user_cannot_take_all_the_room(guarded, name):
    greedy, names = guarded.user("greedy"), [f"{name}{n}" for n in range(4)]
    runs = [f"/threads/{one}/runs/{ok(run(greedy, one, '', input={'name': one}))['run_id']}" for one in names]

    def statuses():
        return [ok(greedy.get(path))["status"] for path in runs]

    assert ok(run(guarded.user("alice"), name))["seen"] == [ALICE]
    assert statuses() == ["running", "running", "pending", "pending"]
    metrics = guarded.http.get("/metrics").text
    assert 'retoma_queue_depth{graph="who"} 2.0' in metrics
    assert 'retoma_queue_age_seconds{graph="who"} 0.0\n' not in metrics
    guarded.release(names[0])
    until(lambda: statuses() == ["success", "running", "running", "pending"])
    for one in names:
        guarded.release(one)
    until(lambda: statuses() == ["success"] * 4)


def test_a_users_limit_holds_over_all_replicas(guarded_on_each, name):
    first = guarded_on_each
    with Guarded(first.folder, "--user-concurrency", 2, db=first.db) as second:
        names = [f"{name}{n}" for n in range(6)]

        def begin(server, one):
            started = ok(run(server.user(name), one, "", input={"name": one}))
            return f"/threads/{one}/runs/{started['run_id']}"

        with ThreadPoolExecutor(6) as pool:
            runs = list(pool.map(begin, [first, second] * 3, names))
        until(lambda: sum(bool(first.marks(one)) for one in names) >= 2)
        for server in (first, second):  # which has then looked at all of them
            ok(run(server.user("alice"), f"{name}-alice"))
        assert [ok(first.http.get(path))["status"] for path in runs].count("running") == 2
    for one in names:  # the second has been killed, and its places must not be lost
        first.release(one)
    until(lambda: {ok(first.http.get(path))["status"] for path in runs} == {"success"})


def test_the_user_outlasts_a_restart_and_its_credential_is_not_stored(tmp_path):
    with Guarded(tmp_path) as server:
        modes = ["debug", "checkpoints", "tasks", "values"]
        assert run(server.user("alice"), "t", "/stream", stream_mode=modes, stream_subgraphs=True).is_success
        started = ok(run(server.user("alice"), "t", "", input={"name": "held"}))["run_id"]
        server.wait_until_held("held")
        server.kill()
        assert not [file for file in tmp_path.iterdir() if PROOF.encode() in file.read_bytes()]
        server.release("held")
        server.start()
        seen = ok(server.user("alice").get(f"/threads/t/runs/{started}/join"))["seen"]
        assert seen[-1] == {**ALICE, "has_credential": False}
        assert "goes on without 'caller.user.pass_on'" in server.log


def test_a_filter_alone_keeps_an_owner_and_a_namespace():
    def granted(**value):
        return Access(User(identity="alice"), filter=Filter.parse({"owner": "alice"}), value=value)

    assert granted(metadata={"a": 1}).stamped({}) == {"owner": "alice", "a": 1}
    assert granted(namespace=("alice", "notes")).namespace(()) == ("alice", "notes")
    with pytest.raises(Refusal, match="may not set `owner`"):
        granted(metadata={"owner": "bob"}).stamped({})
    with pytest.raises(Refusal, match="begin with your identity"):
        granted(namespace=()).namespace(())
    with pytest.raises(ValueError, match="unknown"):
        Filter.parse({"owner": {"$ne": "bob"}})


def test_a_route_with_no_rule_is_closed_to_users():
    scope = {"type": "http", "endpoint": lambda: None}
    asyncio.run(rules.check(Request({**scope, "access": OPERATOR})))
    with pytest.raises(Refusal, match="Only the operator"):
        asyncio.run(rules.check(Request({**scope, "access": Access(User(identity="alice"))})))


def test_a_crons_run_is_its_makers(guarded):
    maker = guarded.user("maker")
    cron = {"assistant_id": "who", "schedule": "* * * * * *", "input": {}, "on_run_completed": "keep"}
    made = ok(maker.post("/runs/crons", json=cron))["cron_id"]
    threads = until(
        lambda: [
            one for one in ok(maker.post("/threads/search", json={})) if (one["values"] or {}).get("seen")
        ]
    )
    ok(maker.delete(f"/runs/crons/{made}"))
    assert threads[0]["values"]["seen"][0]["user"] == ["maker", "red", "maker"]


def test_what_a_handler_changes_is_taken(guarded, name):
    pinned = guarded.user("pinned")
    [seen] = ok(run(pinned, name, config={"configurable": {"model": "large"}}))["seen"]
    assert seen["headers"] == {"model": "small"}
    for key in "ab":
        ok(
            pinned.put(
                "/store/items", json={"namespace": [name], "key": key, "value": {"is_shown": key == "a"}}
            )
        )
    assert [item["key"] for item in ok(pinned.post("/store/items/search", json={}))["items"]] == ["a"]
    assert ok(guarded.user("pin").post("/store/items/search", json={}))["items"] == []
