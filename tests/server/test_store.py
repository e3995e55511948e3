"""The store of served graphs, and its routes."""

import json
import subprocess
import sys

import pytest
from support import postgres
from support.serving import Server, until

from retoma.store.postgres import PostgresStore
from retoma.store.sqlite import SqliteStore

FLOW = """
from retoma import START, StateGraph
from retoma.store.memory import InMemoryStore

async def embed(texts):
    if "unembeddable" in texts:
        raise ConnectionError("The provider is away.")
    return [[text.count("cat"), text.count("dog"), 0.1] for text in texts]

def recall(state, *, store):
    store.put(("notes",), "last", {"text": state["query"]}, index=False)
    return {"found": [item.key for item in store.search(("pets",), query=state["query"], limit=1)]}

def note(state, *, store):
    store.put(("notes",), "own", state)

graph = StateGraph(dict).add_node(recall).add_edge(START, "recall").compile()
bare = StateGraph(dict).add_node(note).add_edge(START, "note").compile()
own = StateGraph(dict).add_node(note).add_edge(START, "note").compile(store=InMemoryStore())
"""
SETTINGS = {
    "index": {"dims": 3, "embed": "./flow.py:embed", "fields": ["text"]},
    "ttl": {"default_ttl": 600, "refresh_on_read": False, "sweep_interval_minutes": 0.001},
}


def write_project(folder):
    (folder / "flow.py").write_text(FLOW)
    project = {"graphs": {"graph": "./flow.py:graph"}, "store": SETTINGS}
    (folder / "langgraph.json").write_text(json.dumps(project))
    return folder


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def server(request, tmp_path_factory):
    db = postgres.shared().new_database() if request.param == "postgres" else None
    with Server(write_project(tmp_path_factory.mktemp("store")), "langgraph.json", db=db) as server:
        yield server


def test_routes_and_graphs_share_a_store_with_the_projects_index(server):
    store = server.client.store
    store.put_item(["pets", "é/1"], "cat", {"text": "a cat", "legs": 4, "owner": None})
    store.put_item(["pets", "2"], "dog", {"text": "a dog"})
    assert server.client.runs.wait(None, "graph", input={"query": "cat?"})["found"] == ["cat"]
    assert store.get_item(["notes"], "last")["value"] == {"text": "cat?"}
    assert store.get_item(["pets", "é/1"], "cat")["value"] == {"text": "a cat", "legs": 4, "owner": None}
    best, other = store.search_items(["pets"], query="dog")["items"]
    assert (best["key"], best["namespace"]) == ("dog", ["pets", "2"])
    assert best["score"] > 0.99 > other["score"]
    assert [item["key"] for item in store.search_items([], filter={"legs": {"$gt": 3}})["items"]] == ["cat"]
    assert store.list_namespaces(prefix=["pets"], suffix=["2"]) == {"namespaces": [["pets", "2"]]}
    store.delete_item(["pets", "2"], "dog")
    assert store.get_item(["pets", "2"], "dog") is None


def test_items_get_the_projects_ttl_and_are_swept(server):
    server.client.store.put_item(["brief"], "default", {})
    server.client.store.put_item(["brief"], "given", {}, ttl=0.001)
    kind = PostgresStore if server.db.startswith("postgres") else SqliteStore
    with kind(server.db) as store:
        sql = "SELECT key, ttl FROM retoma_store WHERE namespace = ?"
        until(lambda: store._table._database.query(sql, [b"brief."]) == [(b"default", 36000)])


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("PUT", "items", {"namespace": [], "key": "k", "value": {}}, 422, "cannot be empty"),
        ("PUT", "items", {"namespace": ["a.b"], "key": "k", "value": {}}, 422, "periods"),
        ("PUT", "items", {"namespace": ["a"], "key": "k", "value": 1}, 422, "value"),
        ("PUT", "items", {"namespace": ["a"], "key": "k", "value": {}, "ttl": -1}, 422, "ttl"),
        ("PUT", "items", {"namespace": ["a"], "key": "k" * 3000, "value": {}}, 422, "2,000 bytes"),
        ("PUT", "items", {"namespace": ["a"], "key": "k", "value": {"text": "unembeddable"}}, 503, "away"),
        ("POST", "items/search", {"filter": {"n": {"$near": 1}}}, 422, "$near"),
    ],
)
def test_a_bad_request_is_refused_and_stores_nothing(server, method, path, body, status, words):
    reply = server.http.request(method, f"/store/{path}", json=body)
    assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    assert server.client.store.search_items(["a"]) == {"items": []}


@pytest.mark.parametrize("graph", ["bare", "own"])
def test_with_no_project_the_routes_reach_the_graphs_store(tmp_path, graph):
    with Server(write_project(tmp_path), f"flow.py:{graph}") as server:
        server.client.runs.wait(None, graph, input={"n": 1})
        assert server.client.store.get_item(["notes"], "own")["value"] == {"n": 1}
    with SqliteStore(server.db) as store:
        assert bool(store.get(("notes",), "own")) == (graph == "bare")


def test_a_served_thread_is_resumed_from_the_command_line_with_its_projects_index(server):
    server.client.store.put_item(["pets", "3"], "cats", {"text": "cat cat cat"})
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.wait(thread, "graph", input={"query": "cat cat cat"}, interrupt_before=["recall"])
    server.client.store.put_item(["pets", "3"], "newest", {"text": "dog"})
    target = [] if server.db.endswith(".db") else ["--target", server.folder / "langgraph.json"]
    command = [sys.executable, "-m", "retoma", "resume", thread, "--db", server.db, *target]
    subprocess.run(command, check=True, capture_output=True)
    assert server.client.threads.get_state(thread)["values"]["found"] == ["cats"]
    for key in ("cats", "newest"):
        server.client.store.delete_item(["pets", "3"], key)
