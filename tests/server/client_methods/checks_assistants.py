from support.client_checks import checks, refused, unique
from support.secrecy import shows


@checks("assistants.create", "assistants.get")
def a_run_starts_from_its_assistants_settings(client, served):
    name, config = unique(), {"configurable": {"model": "big", "other": 1}}
    made = client.assistants.create("looks", config, assistant_id=name, name="Ana", description=f"for {name}")
    assert client.assistants.get(name) == made
    assert (made["graph_id"], made["name"], made["config"], made["version"]) == ("looks", "Ana", config, 1)
    assert not shows(served.db, f"for {name}")

    thread = client.threads.create()["thread_id"]
    run = client.runs.create(thread, name, input={}, context={"tone": "warm"})
    assert client.runs.join(thread, run["run_id"])["seen"] == {
        **config["configurable"],
        "run_id": run["run_id"],
        "assistant_id": name,
        "graph_id": "looks",
        "context": {"model": "big", "tone": "warm"},
    }
    assert run["assistant_id"] == client.threads.get(thread)["metadata"]["assistant_id"] == name
    seen = client.runs.wait(thread, name, input={}, context={"model": "small", "api_key": "hush"})["seen"]
    assert (seen["model"], seen["other"], seen["context"]["model"]) == ("small", 1, "small")

    assert client.assistants.create("echo", assistant_id=name, if_exists="do_nothing") == made
    for taken in (name, "echo"):
        with refused(409):
            client.assistants.create("echo", assistant_id=taken)
    with refused(404, "no graph"):
        client.assistants.create("absent")
    with refused(422, "secret"):
        client.assistants.create("echo", context={"api_key": "hush"})


@checks()
def continuing_by_the_graphs_name_keeps_the_assistant(client, served):
    assistant, thread = client.assistants.create("looks", context={"model": "big"})["assistant_id"], unique()
    client.runs.wait(thread, assistant, input={}, interrupt_before=["look"], if_not_exists="create")
    seen = client.runs.wait(thread, "looks")["seen"]
    assert (seen["model"], seen["assistant_id"]) == ("big", assistant)


@checks("assistants.update", "assistants.get_versions", "assistants.set_latest")
def each_change_is_a_version(client, served):
    def model():
        return client.runs.wait(None, name, input={})["seen"]["context"]["model"]

    name = client.assistants.create("looks", context={"model": "one"}, metadata={"a": 1})["assistant_id"]
    second = client.assistants.update(name, context={"model": "two"}, metadata={"b": 2})
    assert (second["version"], second["metadata"], model()) == (2, {"a": 1, "b": 2}, "two")
    assert (client.assistants.set_latest(name, 1)["metadata"], model()) == ({"a": 1}, "one")
    assert (client.assistants.update(name, name="third")["version"], model()) == (3, "one")
    assert [one["version"] for one in client.assistants.get_versions(name, limit=2, offset=1)] == [2, 1]
    assert [one["version"] for one in client.assistants.get_versions(name, {"b": 2})] == [2]
    with refused(404):
        client.assistants.set_latest(name, 9)

    assert client.assistants.update("nested", description="Deep")["version"] == 2
    assert [one["description"] for one in client.assistants.get_versions("nested")] == ["Deep", None]


@checks("assistants.search", "assistants.count", "assistants.delete")
def assistants_are_found_and_deleted(client, served):
    team = {"team": {"id": unique()}}
    b, a = (
        client.assistants.create(graph, name=name, metadata={"team": {**team["team"], "size": 2}})
        for graph, name in (("echo", "Bea"), ("looks", "Ana"))
    )
    assert client.assistants.search(metadata=team) == [a, b]
    assert client.assistants.search(metadata=team, name="be") == [b]
    page = client.assistants.search(
        metadata=team, sort_by="name", sort_order="desc", limit=1, select=["name"], response_format="object"
    )
    assert page == {"assistants": [{"name": "Bea"}], "next": "1"}
    assert client.assistants.count(metadata=team, graph_id="echo") == 1

    for assistant, thread in ((a, kept := unique()), (b, gone := unique())):
        client.runs.wait(thread, assistant["assistant_id"], input={}, if_not_exists="create")
        client.assistants.delete(assistant["assistant_id"], delete_threads=assistant is b)
    assert client.assistants.count(metadata=team) == 0
    assert [thread["thread_id"] for thread in client.threads.search(ids=[kept, gone])] == [kept]
    with refused(409):
        client.assistants.delete("echo")


@checks("assistants.get_graph", "assistants.get_schemas", "assistants.get_subgraphs")
def a_graph_describes_itself(client, served):
    nodes = [node["id"] for node in client.assistants.get_graph("nested", xray=True)["nodes"]]
    assert "outer:inner:first" in nodes
    assert [*client.assistants.get_schemas("looks")["context_schema"]["properties"]] == ["model", "tone"]
    assert [*client.assistants.get_subgraphs("nested")] == ["outer"]
    assert [*client.assistants.get_subgraphs("nested", recurse=True)] == ["outer", "outer|inner"]
    [inner] = client.assistants.get_subgraphs("nested", "outer|inner", recurse=True).values()
    assert "log" in inner["state_schema"]["properties"]


@checks()
def a_factory_makes_each_runs_graph(client, served):
    for word in ("tea", "jam"):
        config = {"configurable": {"word": word}}
        assert client.runs.wait(None, "made", input={}, config=config)["log"] == [word]
    assistant, thread = client.assistants.create("made", config)["assistant_id"], unique()
    assert "jam" in [node["id"] for node in client.assistants.get_graph(assistant)["nodes"]]
    client.runs.wait(thread, assistant, input={}, interrupt_before=["jam"], if_not_exists="create")
    client.threads.update_state(thread, {"log": ["by hand"]}, as_node="jam")
    assert client.threads.get_state(thread)["next"] == []
    failed = client.runs.wait(None, "made", input={}, context={"word": "bad"}, raise_error=False)
    assert failed["__error__"]["message"] == "no such word"

    client.runs.wait(
        thread := unique(), "managed", input={}, context={"model": "big"}, if_not_exists="create"
    )
    assert served.marks(thread) == ["opened for threads.create_run", "ran big", "closed"]
