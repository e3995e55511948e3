"""A change that rides in the journal's commit: it needs the records, and they never need it."""

from contextlib import closing, suppress

import pytest
from support import postgres
from support.databases import sql
from support.serving import until

import retoma
from retoma._db import Rider, Schema
from retoma._io import drivers
from retoma._journal.backend import Moment
from retoma._journal.log import holding
from retoma._journal.records import End
from retoma.checkpoint._inside import backend_of
from retoma.errors import ThreadBusyError


class AddOne(Rider):
    schema = Schema(
        "numbers",
        [["CREATE TABLE numbers (n INTEGER CHECK (n < 9))", "INSERT INTO numbers VALUES (0)"]],
        keeps_plans=True,
    )

    def write(self, execute):
        execute("INSERT INTO numbers VALUES (-1)", ())
        execute("UPDATE numbers SET n = n + ? WHERE n >= 0 RETURNING n", [1])


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    return postgres.shared().new_database() if request.param == "postgres" else str(tmp_path / "runs.db")


@pytest.fixture
def backend(db):
    with retoma.open_checkpointer(db) as saver:
        saver.setup()
        with closing(backend_of(saver).busy_tables(AddOne.schema, read_only=False)):
            yield backend_of(saver)


def end_with_a_rider(backend, meanwhile=lambda: None):
    """What the rider returned, whether all of it was written, and whether the thread has its record."""
    rider = AddOne()

    def end(log):
        yield from ()
        log.lease.rider = rider
        log.end(End("done"))
        meanwhile()

    with suppress(ThreadBusyError):
        drivers.run(holding(backend, "t", end))
    is_written = bool(backend.database.query("SELECT 1 FROM numbers WHERE n = -1"))
    return [*rider.rows], is_written, backend.thread("t").seq == 1


def test_it_is_committed_with_the_records(backend):
    assert end_with_a_rider(backend) == ([(1,)], True, True)


def test_it_is_left_out_if_the_records_are_refused(backend, db):
    def take_over():
        sql(db, "UPDATE retoma_threads SET epoch = epoch + 2")

    assert end_with_a_rider(backend, take_over) == ([], False, False)


@pytest.mark.parametrize(
    "trouble",
    ["UPDATE numbers SET n = 8", "UPDATE retoma_formats SET version = 2 WHERE component = 'numbers'"],
)
def test_the_records_go_without_one_that_fails(backend, db, trouble):
    sql(db, trouble)
    assert end_with_a_rider(backend) == ([], False, True)


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_the_records_do_not_wait_for_its_lock(backend, db):
    import psycopg

    with psycopg.connect(db) as frozen:
        frozen.execute("SELECT * FROM numbers FOR UPDATE")
        assert end_with_a_rider(backend) == ([], False, True)


# A thread that is reserved in a commit of the tables beside the journal


def reserve(backend, age=0):
    """Whether the commit was made, with or without the reservation."""
    reservation = backend.reservation("t")
    reservation.lease.renewed = Moment(*(time - age for time in Moment.now()))
    with closing(backend.busy_tables(AddOne.schema, read_only=False)) as tables:
        drivers.run(tables.writing(lambda execute: execute("UPDATE numbers SET n = 5", ()), reservation))
    backend.keep_reservation(reservation)
    return backend.database.query("SELECT n FROM numbers") == [(5,)]


def can_write(backend, meanwhile=lambda: None):
    def end(log):
        yield from ()
        meanwhile()
        log.end(End("done"))

    with suppress(ThreadBusyError):
        drivers.run(holding(backend, "t", end))
        return True
    return False


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
class TestReservations:
    @pytest.fixture
    def other(self, db):
        with retoma.open_checkpointer(db) as saver:
            yield backend_of(saver)

    @pytest.mark.parametrize("age", [0, 60])
    def test_the_thread_is_this_processs_until_it_has_been_used(self, backend, other, age):
        assert reserve(backend, age)
        assert [can_write(other), can_write(backend), can_write(other)] == [False, True, True]

    def test_one_that_is_dropped_frees_the_thread(self, backend, other):
        reserve(backend)
        backend.drop_reservation("t")
        until(lambda: backend.thread("t") is None)
        assert can_write(other)

    def test_one_that_has_run_out_and_been_taken_starts_nothing(self, backend, other, db):
        def try_to_begin():
            assert not can_write(backend, pytest.fail)

        reserve(backend, age=60)
        sql(db, "UPDATE retoma_threads SET renewed = NULL")
        assert can_write(other, try_to_begin)

    def test_a_busy_thread_is_left_to_its_owner(self, backend, other):
        def try_to_begin():
            assert reserve(backend) and not can_write(backend, pytest.fail)

        assert can_write(other, try_to_begin)

    def test_the_commit_does_not_wait_for_its_lock(self, backend, other, db):
        import psycopg

        can_write(other)
        with psycopg.connect(db) as frozen:
            frozen.execute("SELECT * FROM retoma_threads FOR UPDATE")
            assert reserve(backend)
        assert can_write(other)
