"""With a key, the library stores no text of the user's, and says so plainly when the key is not right."""

import base64
import struct
import subprocess
import sys

import pytest
from support.databases import sql
from support.driving import config
from support.sealed_graphs import FINISHED, INPUT, begin, builder, finish, opened, store_in
from support.secrecy import NEW, OLD, PLANTED, VARIABLE, WRONG, shows

from retoma import START, StateGraph, open_checkpointer, wait_for
from retoma._runs.rekeying import rekey
from retoma.cache.sqlite import SqliteCache
from retoma.checkpoint.memory import InMemorySaver
from retoma.checkpoint.serde.encrypted import EncryptedSerializer
from retoma.checkpoint.sqlite import SqliteSaver
from retoma.errors import CorruptJournalError, EncryptionKeyError
from retoma.types import Command

ENTRY = (("node",), "digest")


def test_a_thread_leaves_no_text_and_works_as_ever(db, keys, drive):
    keys(NEW)
    with opened(db) as app:
        drive.invoke(app, INPUT, config(metadata={"title": PLANTED}))
        fork = drive.fork(app, config(), thread_id="copy")
        with pytest.raises(ValueError, match=PLANTED):
            drive.invoke(app, Command(resume="fail"), fork)
        assert len(drive.history(app, config())) == 3
        assert sql(db, "SELECT 1 FROM retoma_snapshots")
        app.checkpointer.prune(["t"])
        assert not shows(db)
    assert finish(db, "t") == FINISHED
    assert not shows(db)


def test_clear_data_opens_and_goes_on_sealed(db, keys):
    begin(db, "t")
    assert shows(db)
    keys(NEW)
    assert finish(db, "t") == FINISHED
    assert not shows(db, f"{PLANTED} answer")


def test_the_first_key_writes_and_any_reads(db, keys):
    keys(OLD)
    begin(db, "a")
    keys(NEW, OLD)
    assert finish(db, "a") == FINISHED
    begin(db, "b")
    keys(NEW)
    assert finish(db, "b") == FINISHED


@pytest.mark.parametrize(("has", "says"), [([], "has no key"), ([WRONG], "with another key")])
def test_without_its_key_nothing_is_read_or_written_but_a_thread_can_be_deleted(db, keys, has, says):
    keys(NEW)
    begin(db, "t")
    before = sql(db, "SELECT * FROM retoma_records")
    keys(*has)
    with opened(db) as app:
        for attempt in (
            lambda: app.get_state(config()),
            lambda: list(app.get_state_history(config())),
            lambda: app.invoke(INPUT, config()),
            lambda: app.invoke(INPUT, config("another")),
            lambda: app.update_state(config(), INPUT),
        ):
            with pytest.raises(EncryptionKeyError, match=f"encrypted .*{says}.*{VARIABLE}"):
                attempt()
        assert sql(db, "SELECT * FROM retoma_records") == before
        app.checkpointer.delete_thread("t")
        assert "__interrupt__" in app.invoke(INPUT, config())


@pytest.mark.parametrize("origin", ["place - 1", "place + 4294967296"], ids=["position", "thread"])
def test_a_record_from_elsewhere_is_damage(db, keys, origin):
    keys(NEW)
    begin(db, "a", "b")
    source = f"SELECT data FROM retoma_records AS other WHERE other.place = retoma_records.{origin}"
    sql(db, f"UPDATE retoma_records SET data = ({source}) WHERE place = 4294967296 + 2")
    sql(db, "DELETE FROM retoma_snapshots")
    with opened(db) as app, pytest.raises(CorruptJournalError, match="'a', record 2 is damaged"):
        app.get_state(config("a"))


def test_a_damaged_snapshot_is_passed_over(db, keys):
    keys(NEW)
    begin(db, "t")
    sql(db, "UPDATE retoma_snapshots SET data = substr(data, 1, 20)")
    assert finish(db, "t") == FINISHED


def test_events_are_sealed_and_rekeyed_and_go_with_a_thread_that_never_ran(db, keys):
    builder = StateGraph(dict).add_node("wait", lambda _: {"got": wait_for("paid")}).add_edge(START, "wait")
    keys(OLD)
    with open_checkpointer(db) as saver:
        for thread in ("t", "never"):
            builder.compile(saver).send(config(thread), "paid", PLANTED)
    assert not shows(db)
    keys(NEW, OLD)
    assert rekey(db).sealed == 2
    keys(NEW)
    with open_checkpointer(db) as saver:
        assert builder.compile(saver).invoke({}, config()) == {"got": PLANTED}
        saver.delete_thread("never")
    assert sql(db, "SELECT thread FROM retoma_events") == [("t",)]


def test_a_store_filters_and_searches_what_it_seals(db, keys):
    keys(NEW)
    with store_in(db) as store:
        for drink in ("tea", "milk"):
            store.put(("likes",), drink, {"text": f"{PLANTED} {drink}", "hot": drink == "tea"})
        assert [item.key for item in store.search(("likes",), filter={"hot": False})] == ["milk"]
        assert [item.key for item in store.search(("likes",), query="tea")] == ["tea", "milk"]
        assert not shows(db)
        clear_vector = struct.pack("<2d", 1, 0)
        assert all(clear_vector not in row[0] for row in sql(db, "SELECT vectors FROM retoma_store"))
        sql(db, "UPDATE retoma_store SET value = (SELECT value FROM retoma_store ORDER BY key DESC LIMIT 1)")
        with pytest.raises(CorruptJournalError, match="moved there"):
            store.get(("likes",), "milk")
    keys()
    with store_in(db) as store:
        for attempt in (lambda: store.search(("likes",)), lambda: store.put(("likes",), "wine", {"a": 1})):
            with pytest.raises(EncryptionKeyError):
                attempt()


def test_a_cache_is_sealed_and_a_wrong_key_is_no_miss(tmp_path, keys):
    db = str(tmp_path / "cache.db")
    keys(NEW)
    with SqliteCache(path=db) as cache:
        cache.set({ENTRY: (PLANTED, None)})
        assert cache.get([ENTRY]) == {ENTRY: PLANTED}
        assert not shows(db)
    keys(WRONG)
    with SqliteCache(path=db) as cache:
        with pytest.raises(EncryptionKeyError):
            cache.get([ENTRY])
        cache.clear()
        assert cache.get([ENTRY]) == {}


@pytest.mark.parametrize("bad", ["hunter2!", "é" * 44, NEW[:24], "ab" * 32, f",{NEW}", f"{NEW} {OLD}"])
def test_a_malformed_key_is_refused_at_once_and_not_repeated(tmp_path, keys, bad):
    keys(bad)
    with pytest.raises(EncryptionKeyError, match=f"Key 1 of {VARIABLE} .*openssl rand") as caught:
        open_checkpointer(tmp_path / "runs.db")
    assert bad.strip(",")[:8] not in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_a_key_may_be_spelt_as_tools_print_it(tmp_path, keys):
    db = str(tmp_path / "runs.db")
    keys(WRONG)
    begin(db, "t")
    url_safe = base64.urlsafe_b64encode(base64.b64decode(WRONG)).decode().rstrip("=")
    keys(f" {NEW}\n", f" {url_safe}", "\n")
    assert finish(db, "t") == FINISHED


def test_a_key_that_is_set_after_the_database_was_opened_is_used(tmp_path, keys):
    db = str(tmp_path / "runs.db")
    with opened(db) as app:
        keys(NEW)
        app.invoke(INPUT, config())
    assert not shows(db)


def test_cryptography_is_needed_only_with_a_key(tmp_path):
    program = f"""if True:
        import os, sys
        sys.modules["cryptography"] = None
        from retoma import START, StateGraph, open_checkpointer
        builder = StateGraph(dict).add_node("n", dict).add_edge(START, "n")
        builder.compile(open_checkpointer("runs.db")).invoke({{}}, {{"thread_id": "t"}})
        os.environ["{VARIABLE}"] = "{NEW}"
        open_checkpointer("runs.db")"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "line 8" in done.stderr
    assert "`encryption` extra" in done.stderr.splitlines()[-1]


class Xor:
    def __init__(self, key):
        self.table = bytes(byte ^ key for byte in range(256))

    def encrypt(self, plaintext):
        return "xor", plaintext.translate(self.table)

    def decrypt(self, ciphername, ciphertext):
        assert ciphername == "xor"
        return ciphertext.translate(self.table)


@pytest.mark.parametrize(
    "serializer",
    [
        lambda n: EncryptedSerializer.from_pycryptodome_aes(key=bytes([n]) * 16),
        lambda n: EncryptedSerializer(Xor(n)),
    ],
    ids=["aes", "cipher"],
)
def test_an_encrypted_serializer_gives_the_key(tmp_path, serializer):
    db = str(tmp_path / "runs.db")
    builder.compile(InMemorySaver(serde=serializer(1))).invoke(INPUT, config())
    with SqliteSaver(db, serde=serializer(1)) as saver, SqliteCache(path=db, serde=serializer(1)) as cache:
        builder.compile(saver).invoke(INPUT, config())
        cache.set({ENTRY: (PLANTED, None)})
    assert not shows(db)
    for serde in (None, serializer(2)):
        with SqliteSaver(db, serde=serde) as saver, pytest.raises(EncryptionKeyError):
            saver.get(config())
    with SqliteSaver(db, serde=serializer(1)) as saver:
        assert builder.compile(saver).invoke(Command(resume=f"{PLANTED} answer"), config()) == FINISHED


def test_langgraphs_variable_is_a_key_too(tmp_path, keys, monkeypatch):
    db = str(tmp_path / "runs.db")
    with pytest.raises(EncryptionKeyError, match="LANGGRAPH_AES_KEY is not set"):
        EncryptedSerializer.from_pycryptodome_aes()
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "k" * 32)
    begin(db, "t")
    assert not shows(db)
    monkeypatch.delenv("LANGGRAPH_AES_KEY")
    keys(base64.b64encode(b"k" * 32).decode())
    assert finish(db, "t") == FINISHED
