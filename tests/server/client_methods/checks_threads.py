from support.client_checks import checks, refused, unique
from support.serving import until


def ids(threads):
    return [thread["thread_id"] for thread in threads]


def has_run(client, name="", **options):
    thread = client.threads.create(**options)["thread_id"]
    client.runs.wait(thread, "echo", input={"name": name})
    return thread


@checks("threads.create", "threads.get", "threads.update", "threads.delete")
def a_thread_is_made_changed_and_deleted(client, served):
    thread = client.threads.create(metadata={"a": 1})["thread_id"]
    assert client.threads.get(thread, include=["ttl"])["ttl"]["ttl_minutes"] == 600  # the project's
    assert client.threads.update(thread, metadata={"b": 2}, ttl=5, return_minimal=True) is None
    found = client.threads.get(thread, include=["ttl"])
    assert (found["metadata"], found["ttl"]["ttl_minutes"]) == ({"a": 1, "b": 2}, 5)
    assert client.threads.create(thread_id=thread, if_exists="do_nothing")["metadata"] == found["metadata"]
    served.begin("gated", thread)
    served.wait_until_held(thread)
    client.threads.delete(thread)
    with refused(404):
        client.threads.get(thread)


@checks("threads.create")
def supersteps_write_a_first_state(client, served):
    def steps(last):
        updates = (({}, "__input__"), ({"name": "Ana"}, "__start__"), ({"log": ["copied"]}, last))
        return [{"updates": [{"values": values, "as_node": node}]} for values, node in updates]

    thread = client.threads.create(graph_id="echo", supersteps=steps("first"))["thread_id"]
    assert client.runs.wait(thread, "echo") == {"name": "Ana", "log": ["copied", "second"]}
    command = {"update": {"log": ["sent"]}, "goto": "second"}
    steered = [{"updates": [{"values": None, "command": command, "as_node": "second"}]}]
    thread = client.threads.create(graph_id="echo", supersteps=steered)["thread_id"]
    assert client.runs.wait(thread, "echo") == {"log": ["sent", "second"]}
    with refused(422, "absent"):
        client.threads.create(thread_id=(thread := unique()), graph_id="echo", supersteps=steps("absent"))
    assert client.threads.search(ids=[thread]) == []


@checks("threads.search", "threads.count")
def threads_are_found_by_parts(client, served):
    user = {"id": unique()}
    mine = {"user": user}
    b, a = (
        has_run(client, name, thread_id=name + unique(), metadata={"user": {**user, "roles": [name, 1]}})
        for name in "ba"
    )
    wide = client.threads.create(metadata={"user": {**user, "roles": [*range(2, 300)]}})["thread_id"]
    assert ids(client.threads.search(metadata=mine)) == [wide, a, b]
    assert ids(client.threads.search(metadata={"user": {**user, "roles": [1, "b"]}})) == [b]
    assert ids(client.threads.search(metadata={"user": {**user, "roles": [299]}})) == [wide]
    assert client.threads.search(metadata={"user": {**user, "roles": [True]}}) == []
    assert ids(client.threads.search(metadata=mine, values={"log": ["second"]}, offset=1)) == [b]
    assert ids(client.threads.search(ids=[b, a], sort_by="thread_id", sort_order="asc")) == [a, b]
    extract = {"last": "values.log[-1]", "role": "metadata.user.roles[0]", "none": "values.log[7].x"}
    assert client.threads.search(ids=[a], select=["status", "config"], extract=extract) == [
        {"status": "idle", "config": {}, "extracted": {"last": "second", "role": "a", "none": None}}
    ]
    assert client.threads.count(metadata=mine, status="idle") == 3
    assert client.threads.count(metadata=mine, values={"name": "a"}) == 1
    everything = {"limit": 1000, "select": ["thread_id"]}
    until(lambda: client.threads.count() == len(client.threads.search(**everything)))  # some are expiring


@checks("threads.get_state", "threads.update_state", "threads.get_history", "threads.copy")
def state_is_read_edited_and_copied(client, served):
    thread = has_run(client, "Ana")
    twin = client.threads.copy(thread)["thread_id"]
    edit = client.threads.update_state(thread, {"log": ["edit"]}, as_node="first")
    assert client.threads.get_state(thread, edit["checkpoint"], select=["next"]) == {"next": ["second"]}
    assert client.threads.get_state(twin, select=["values.log", "next"]) == {
        "values": {"log": ["first", "second"]},
        "next": [],
    }
    history = client.threads.get_history(thread, before=edit["checkpoint"], limit=2, select=["next"])
    assert history == [{"next": []}, {"next": ["second"]}]


@checks("threads.prune")
def pruning_drops_history_or_threads(client, served):
    kept, gone = has_run(client), has_run(client)
    assert client.threads.prune([kept], strategy="keep_latest") == {"pruned_count": 1}
    assert [state["values"]["log"] for state in client.threads.get_history(kept)] == [["first", "second"]]
    assert client.threads.prune([gone, unique()]) == {"pruned_count": 1}
    assert ids(client.threads.search(ids=[kept, gone])) == [kept]


@checks()
def a_thread_expires_once_it_is_at_rest(client, served):
    busy, trimmed, blank = client.threads.create()["thread_id"], has_run(client), unique()
    served.begin("gated", busy)
    client.threads.update(busy, metadata={}, ttl=0)
    client.threads.update(trimmed, metadata={}, ttl={"ttl": 0, "strategy": "keep_latest"})
    client.threads.create(thread_id=blank, ttl=0.005)
    until(lambda: not client.threads.search(ids=[blank]))
    assert len(client.threads.get_history(trimmed)) == 1
    assert client.threads.get(busy)["status"] == "busy"
    served.release(busy)
    until(lambda: not client.threads.search(ids=[busy]))
