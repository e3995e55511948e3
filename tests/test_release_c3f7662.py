"""What release c3f7662 stored must open whole, and resume with no finished work repeated.

The data is never written again. If a test here fails, users' databases would fail too: fix the code.
Only the public API, the command line and HTTP are used, so these tests hold whatever the insides become.
"""

from collections import Counter
from copy import deepcopy

import pytest
from fixtures.format_1_graphs import VALUES
from fixtures.release_c3f7662 import data, graphs, services, views, world
from fixtures.release_c3f7662.threads import THREADS, checkpoint_before, perform
from support import release
from support.cli import Cli
from support.serving import until
from support.temporal import PATIENCE, Temporal, Workers

from retoma import open_checkpointer
from retoma.cache.sqlite import SqliteCache
from retoma.temporal import Fleet
from retoma.types import Migration


@pytest.fixture(autouse=True)
def ledger(tmp_path, monkeypatch):
    monkeypatch.setenv(world.LEDGER, str(tmp_path / "ledger"))
    monkeypatch.setenv("PYTHONPATH", services.PYTHONPATH)


@pytest.fixture(scope="module", params=data.BACKENDS)
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def frozen(backend):
    return data.expected(backend)


@pytest.fixture
def db(backend, tmp_path):
    return data.restore(backend, tmp_path)


def assert_exact(values):
    assert values == VALUES
    assert repr(values) == repr(VALUES)  # `==` takes True for 1, and a set for a frozenset


def assert_same_keys(names, work_before):
    """Each of these was begun by the release, and has now been called under the key that it had then."""
    old = dict(work_before)
    assert {(name, key) for name, key in world.ledger() if name in names} == {(n, old[n]) for n in names}


# The journal


@pytest.fixture(scope="module", params=["sync", "async"])
def driver(request):
    return request.param


@pytest.fixture(scope="module")
def shared_saver(backend, driver, tmp_path_factory):
    """One copy for each driver, of which each test uses up one thread."""
    with open_checkpointer(data.restore(backend, tmp_path_factory.mktemp(driver))) as saver:
        yield saver


@pytest.mark.parametrize("name", THREADS)
def test_a_thread_opens_as_it_was_and_finishes_with_nothing_repeated(
    name, shared_saver, driver, frozen, monkeypatch
):
    thread, before = THREADS[name], frozen["threads"][name]
    app = thread.graph(shared_saver)
    assert views.state(app, name) == before["state"]
    assert views.history(app, name) == before["history"]

    outcomes = []
    for run in thread.finish:
        monkeypatch.setenv(world.FAULT, run.fault)
        use_asyncio = thread.only_async or driver == "async"
        outcomes.append(perform(run, app, views.config_of(name), use_asyncio=use_asyncio))

    assert Counter(world.names()) == Counter(thread.remaining)
    assert_same_keys(thread.same_key, before["work"])
    assert outcomes == before["outcomes"]
    # The old records and the new ones are now read as one journal.
    assert app.get_state(views.config_of(name)).next == ()
    old_past = before["history"][1:]
    assert views.history(app, name)[::-1][: len(old_past)] == old_past[::-1]


def test_its_threads_are_version_1_and_can_be_migrated(tmp_path, monkeypatch):
    frozen = data.expected("sqlite")
    with open_checkpointer(data.restore("sqlite", tmp_path)) as saver:
        for name, thread in THREADS.items():
            monkeypatch.setenv(world.LEDGER, str(tmp_path / f"{name}.ledger"))
            app = thread.graph(saver)
            migration = Migration(deepcopy, sends=dict.fromkeys(app.nodes, deepcopy))
            app = app.with_version(2, migrations={1: migration})
            outcomes = []
            for run in thread.finish:
                monkeypatch.setenv(world.FAULT, run.fault)
                outcomes.append(perform(run, app, views.config_of(name), use_asyncio=thread.only_async))
            assert outcomes == frozen["threads"][name]["outcomes"], name
            assert Counter(world.names()) == Counter(thread.remaining), name
            sources = [made.metadata["source"] for made in app.get_state_history(views.config_of(name))]
            assert sources.count("migration") == bool(thread.finish), name


def test_values_come_back_exactly_and_an_old_checkpoint_can_be_run_again(db):
    config = views.config_of("finished")
    with open_checkpointer(db) as saver:
        app = THREADS["finished"].graph(saver)
        assert_exact(app.get_state(config).values["values"])
        past = checkpoint_before("c", app, config)
        assert app.invoke(None, app.fork(past, thread_id="new"))["log"] == ["in", "a #1", "b #1", "c #1"]
        assert app.invoke(None, past)["log"] == ["in", "a #1", "b #1", "c #2"]
    assert world.names() == ["c", "c"]


@pytest.mark.parametrize("change", ["prune", "copy"])
def test_old_effects_and_answers_outlast_being_rewritten(change, db, frozen):
    """Pruning and copying store them anew, in today's format."""
    with open_checkpointer(db) as saver:
        for name in ("arguments", "namesakes", "subgraph-loop", "questions-in-a-row"):
            thread = THREADS[name]
            if change == "prune":
                saver.prune([name])
                config = views.config_of(name)
            else:
                saver.copy_thread(name, f"{name}-copy")
                config = views.config_of(f"{name}-copy")
            outcomes = [perform(run, thread.graph(saver), config, use_asyncio=False) for run in thread.finish]
            assert world.names() == thread.remaining
            assert outcomes == frozen["threads"][name]["outcomes"]
            world.forget()


def test_the_command_line_shows_the_same_statuses_effects_attempts_and_spending(db, frozen, tmp_path):
    with Cli(tmp_path) as cli:
        assert views.listed(cli, db) == frozen["statuses"]
        assert {name: views.shown(cli, db, name) for name in frozen["shown"]} == frozen["shown"]


# The server and the fleet


def handled(name, *answers, context=None):
    """The log of a ticket that has been handled once, with the config that its run was given."""
    settings = {"tier": "gold", "context": context}
    return [f"take {name} #1", f"reserve {name} #1", *answers, f"pay {name} #1", settings]


def test_a_server_takes_over_the_old_tables(db, frozen, tmp_path):
    before, context = frozen["server"], {"region": "south"}
    with services.receiver(200) as (url, notices), services.server(tmp_path, db, url) as server:
        client = server.client

        # The run that was killed, the one that waited behind it, and one that waited for a free slot.
        unfinished = {"http-killed": ["killed", "behind"], "http-queued": ["queued"]}
        for thread, names in unfinished.items():
            runs = before["runs"][thread]
            for run in runs:
                output = client.runs.join(thread, run["run_id"])
            assert output["log"] == [entry for name in names for entry in handled(name, context=context)]
            assert views.served_runs(client, thread) == [run | {"status": "success"} for run in runs]
            assert client.threads.get(thread)["metadata"] == before["threads"][thread]["metadata"]
        whole = [f"{verb} {name}" for name in ("behind", "queued") for verb in ("take", "reserve", "pay")]
        assert Counter(world.names()) == Counter(["pay killed", *whole])
        assert_same_keys(["pay killed"], before["work"])

        # The others are as they were.
        for thread in before["threads"].keys() - unfinished.keys():
            assert views.served_thread(client, thread) == before["threads"][thread]
            assert views.served_runs(client, thread) == before["runs"][thread]

        # A client that rejoins with an event id of the old server gets just what it missed.
        (finished,) = before["runs"]["http-finished"]
        for count, last_id in enumerate([None, *(part[0] for part in before["stream"])]):
            rest = views.replayed(client, "http-finished", finished["run_id"], after=last_id)
            assert [part[1:] for part in rest] == [part[1:] for part in before["stream"][count:]]

        def search(**filters):
            return {found["thread_id"] for found in client.threads.search(limit=1000, **filters)}

        assert search() == {*frozen["statuses"], *before["threads"]}
        assert search(metadata={"team": "sales"}) == before["threads"].keys() - {"http-blank"}
        assert search(metadata={"case": {"name": "error"}}, status="error") == {"http-error"}

        # The notices that the old server owed are delivered.
        until(lambda: before["notices"].keys() <= notices.keys())
        assert {key: notices[key] for key in before["notices"]} == before["notices"]

        # An answer and two resumes inherit the config and the context of the old runs.
        world.forget()
        (question,) = client.threads.get_state("http-interrupted")["interrupts"]
        output = client.runs.wait("http-interrupted", "served", command={"resume": {question["id"]: "yes"}})
        assert output["log"] == handled("interrupted", "yes", context=context)
        for name in ("error", "cancelled"):
            assert client.runs.wait(f"http-{name}", "served")["log"] == handled(name, context=context)
        assert world.names() == ["pay interrupted", "pay error", "pay cancelled"]
        assert_same_keys(["pay error", "pay cancelled"], before["work"])
        assert "Warning" not in server.log


@pytest.fixture(scope="module")
def temporal():
    with Temporal() as server:
        yield server


def test_a_worker_finishes_the_submissions_that_were_open(temporal, db, frozen, tmp_path):
    workers = Workers(tmp_path, "--db", db, "--temporal", temporal.address)
    with workers, Fleet(temporal.address, db) as fleet:
        workers.start(services.TARGET)
        repeat = fleet.submit("served", {"name": "other"}, thread_id="fleet-queued", key="k1")
        assert repeat.repeated
        assert repeat.result(PATIENCE)["log"] == handled("fleet-queued")
        assert fleet.resume("fleet-killed").result(PATIENCE)["log"] == handled("fleet-killed")
        # With no key, a submission is known by its input.
        assert fleet.submit("served", {"name": "fleet-killed"}, thread_id="fleet-killed").repeated
    assert world.names() == [
        "take fleet-queued",
        "reserve fleet-queued",
        "pay fleet-queued",
        "pay fleet-killed",
    ]
    assert_same_keys(["pay fleet-killed"], frozen["fleet"]["work"])
    assert "Warning" not in workers.logs()


# The store and the cache


def test_the_store_has_its_items_vectors_and_lifetimes(db, frozen):
    embedded = []

    def embed(texts):
        embedded.extend(texts)
        return graphs.embed(texts)

    with services.open_store(db, embed) as store:
        assert [views.item(found) for found in store.search(())] == frozen["store"]["items"]
        assert store.list_namespaces() == [("docs",), ("users", "1"), ("users", "2"), ("visits",)]
        assert_exact(store.get(("users", "1"), "values").value)
        assert [found.key for found in store.search(("users",), filter={"cups": 3})] == ["taste"]
        assert views.ranking(store) == frozen["store"]["ranking"]
        assert embedded == ["refund"]  # only the query

        assert store.get(("visits",), "expired") is None
        store.put(("visits",), "new", {"pages": 3})  # which also sweeps
        assert [found.key for found in store.search(("visits",))] == ["new", "lasting"]


def test_the_cache_has_its_entries_and_lifetimes(tmp_path):
    values = (("notes",), "values")
    lasting, expired = [(("notes", "timed"), key) for key in ("lasting", "expired")]
    with SqliteCache(path=data.restore("sqlite", tmp_path)) as cache:
        assert_exact(cache.get([values])[values])
        assert cache.get([lasting, expired]) == {lasting: "kept"}
        assert graphs.cached(cache).invoke({"log": ["in"]}) == {"log": ["in", "slow #1"]}
        cache.clear([("notes", "timed")])
        assert cache.get([values, lasting]).keys() == {values}
    assert world.names() == []


# The release itself


def test_the_release_can_be_run_on_its_own_data(tmp_path):
    source = release.source(tmp_path)
    with Cli(tmp_path, PYTHONPATH=str(source)) as old:
        old.write(
            "where.py",
            """
            import retoma

            graph = retoma.StateGraph(dict).add_node("tell", lambda state: {"file": retoma.__file__})
            graph.add_edge(retoma.START, "tell")
            """,
        )
        result = old("run", "where.py:graph", "--db", data.restore("sqlite", tmp_path), "--json", code=0)
    assert result.json["values"] == {"file": str(source / "retoma" / "__init__.py")}
