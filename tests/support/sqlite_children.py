"""Programs that run thread "t" of a SQLite file in a process of their own: NAME PATH [ARGUMENT...]."""

import os
import resource
import sys

from support.driving import Asyncio, Blocking, config
from support.killing import mark, wait_to_be_killed
from support.small_graphs import chain, counting, says

import retoma
from retoma.errors import StorageError, ThreadBusyError


def hold(saver, fork=""):
    """Stay inside node b, perhaps beside a forked child that outlives this process."""

    def b(state):
        if fork and not os.fork():
            os.close(1)
            wait_to_be_killed()
            os._exit(0)
        mark("holding")
        wait_to_be_killed()
        return {"log": ["held"]}

    try:
        chain(a=says("a"), b=b).compile(saver).invoke({}, config())
    except ThreadBusyError as error:
        mark(error)


def use_after_fork(saver):
    """A forked child uses the checkpointer that its parent is in the middle of a run on."""
    other = chain(a=says("child")).compile(saver)

    def fork(state):
        if not (pid := os.fork()):
            try:
                mark(Asyncio().invoke(other, {}, config("own"))["log"])
                other.invoke({}, config())
            except ThreadBusyError:
                mark("busy")
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
        return {"log": ["parent"]}

    mark(chain(a=says("a"), fork=fork).compile(saver).invoke({}, config())["log"])


def filling(note):
    return counting(lambda state: note(state["value"]) or {"log": [os.urandom(20_000)]}, 40)


def fill_the_disk(saver, driver, durability):
    """Run until the system refuses to let files grow, and go on once there is room."""
    drive, app = {"sync": Blocking, "async": Asyncio}[driver](), filling(mark).compile(saver)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, limits[1]))
    try:
        drive.invoke(app, {"value": 0}, config(), durability=durability)
    except StorageError as error:
        mark(f"full: {error}")
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    drive.invoke(app, None if app.get_state(config()).metadata else {"value": 0}, config())


if __name__ == "__main__":
    with retoma.open_checkpointer(sys.argv[2]) as opened:
        globals()[sys.argv[1]](opened, *sys.argv[3:])
