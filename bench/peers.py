"""The loop workloads on Burr, on DBOS and on nothing at all, each as durable as retoma.

That means SQLite in WAL mode with `synchronous=FULL`, and a commit before the next step starts. Burr and
DBOS both commit each step, but leave SQLite in its rollback mode, which syncs several times a commit.
Giving them WAL makes them faster.
"""

from __future__ import annotations

from contextlib import closing
from importlib import import_module
from typing import TYPE_CHECKING, Any

from bench.graphs import bump, kilobyte
from bench.trial import Figures, Trial, timed

if TYPE_CHECKING:
    import sqlite3


def bare_loop(trial: Trial) -> Figures:
    def loop() -> list[Any]:
        history = [{"n": 0}]
        while history[-1]["n"] < trial.size:
            history.append(history[-1] | bump(history[-1]))
        return history

    seconds, history = timed(loop)
    assert history[-1] == {"n": trial.size}
    return {"time": seconds}


def bare_commit(trial: Trial) -> Figures:
    with closing(_connect(trial)) as connection:
        connection.execute("CREATE TABLE steps (n INTEGER PRIMARY KEY, data BLOB)")

        def loop() -> None:
            for n in range(trial.size):
                connection.execute("INSERT INTO steps VALUES (?, ?)", (n, bytes(64)))
                connection.commit()

        seconds, _ = timed(loop)
        assert connection.execute("SELECT count(*) FROM steps").fetchone() == (trial.size,)
    return {"time": seconds}


def burr_loop_memory(trial: Trial) -> Figures:
    return _burr(trial, import_module("burr.core.persistence").InMemoryPersister(), chat=False)


def burr_loop_sqlite(trial: Trial) -> Figures:
    return _burr(trial, _burr_sqlite(trial), chat=False)


def burr_chat_sqlite(trial: Trial) -> Figures:
    return _burr(trial, _burr_sqlite(trial), chat=True)


def dbos_loop_sqlite(trial: Trial) -> Figures:
    return _dbos(trial, chat=False)


def dbos_chat_sqlite(trial: Trial) -> Figures:
    return _dbos(trial, chat=True)


def _connect(trial: Trial) -> sqlite3.Connection:
    import sqlite3

    connection = sqlite3.connect(trial.database)
    _make_durable(connection)
    return connection


def _make_durable(connection: sqlite3.Connection, *_: object) -> None:
    assert connection.execute("PRAGMA journal_mode = WAL").fetchone() == ("wal",)
    connection.execute("PRAGMA synchronous = FULL")


def _burr_sqlite(trial: Trial) -> Any:
    persistence = import_module("burr.core.persistence")
    persister = persistence.SQLitePersister(trial.database, connection=_connect(trial))
    persister.initialize()
    return persister


def _burr(trial: Trial, persister: Any, *, chat: bool) -> Figures:
    burr = import_module("burr.core")

    def work(state: Any) -> Any:
        after = state.update(n=state["n"] + 1)
        return after.append(items=kilobyte(state["n"])) if chat else after

    keys = ["n", "items"] if chat else ["n"]
    more = burr.Condition.lmda(lambda state: state["n"] < trial.size, ["n"])
    app = (
        burr.ApplicationBuilder()
        .with_actions(work=burr.action(reads=keys, writes=keys)(work), end=burr.Result("n"))
        .with_transitions(("work", "work", more), ("work", "end", burr.default))
        .with_state(n=0)
        .with_entrypoint("work")
        .with_identifiers(app_id="t", partition_key="bench")
        .with_state_persister(persister)
        .build()
    )
    seconds, _ = timed(lambda: app.run(halt_after=["end"]))
    stored = persister.load("bench", "t")
    assert stored["state"]["n"] == stored["sequence_id"] == trial.size
    assert len(stored["state"].get("items", ())) == chat * trial.size
    return {"time": seconds}


def _dbos(trial: Trial, *, chat: bool) -> Figures:
    from dbos import DBOS, SetWorkflowID
    from sqlalchemy import Engine, event

    def work(n: int) -> tuple[int, list[str]]:
        return n + 1, [kilobyte(n)] if chat else []

    def loop() -> tuple[int, int]:
        n, items = 0, []
        while n < trial.size:
            n, more = step(n)
            items += more
        return n, len(items)

    event.listen(Engine, "connect", _make_durable)
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{trial.database}", "log_level": "ERROR"})
    step, workflow = DBOS.step()(work), DBOS.workflow()(loop)
    DBOS.launch()
    try:
        with SetWorkflowID("t"):
            seconds, out = timed(workflow)
        assert out == (trial.size, chat * trial.size)
        assert len(DBOS.list_workflow_steps("t")) == trial.size
    finally:
        DBOS.destroy()
    return {"time": seconds}
