"""Starts Python programs without paying for their imports each time.

`popen` gives a real process, with its own streams, folder, environment, signals and exit code. It is forked
from a template: a process that has imported some modules and done nothing else.

retoma behaves differently once LangChain, pydantic or asyncio is imported. So a template holds only what
the program is certain to import, and a test that is about starting up asks for no template at all.
"""

import atexit
import functools
import gc
import importlib
import itertools
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

TESTS = Path(__file__).parent.parent

NOTHING = ()
LIBRARY = ("retoma",)
COMMAND = ("retoma.cli._dispatch", "typer._adapters", "importlib.metadata")
SERVER = (*COMMAND, "retoma.cli._database", "retoma.server._process")
FLEET = (*COMMAND, "retoma.cli._database", "psycopg", "temporalio.client", "temporalio.worker")
OPENAI = (*COMMAND, "langsmith.run_helpers", "openai.resources.chat")  # not LangChain, which retoma looks for

# Forks of one template hash strings alike. Taking turns keeps a restart from sharing its predecessor's seed.
_TEMPLATES_OF_A_KIND = 2
_READ_AT_START = ("PYTHON", "LC_", "LANG=", "TZ=")


def path_with_tests():
    """A PYTHONPATH under which a process can import `support`."""
    return os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))


def _read_at_start(env):
    return frozenset(item for item in env.items() if "=".join(item).startswith(_READ_AT_START))


_ENVIRONMENT = dict(os.environ)
_USUAL = _read_at_start(_ENVIRONMENT) | {
    ("LC_ALL", "C.UTF-8"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("PYTHONPATH", path_with_tests()),
    ("PYTHONUTF8", "1"),
}


def popen(arguments, *, imported, env=None, **options):
    """As `Popen`, for `python -P -m MODULE ...` or `python SCRIPT ...`. `arguments` begin at -m or SCRIPT.

    It starts from nothing if `imported` is empty, or if `env` sets up Python in a way of its own.
    """
    arguments, env = [*map(str, arguments)], dict(os.environ if env is None else env)
    if imported and (settings := _read_at_start(env)) <= _USUAL:
        return _Fork(next(_templates(imported, settings)), arguments, env=env, **options)
    return subprocess.Popen(
        [sys.executable, *(["-P"] if arguments[0] == "-m" else []), *arguments],  # -P: as a command runs
        env=env,
        # Under `&` or nohup, Ctrl-C would be ignored here and in the child.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )


@functools.cache
def _templates(imported, settings):
    return itertools.cycle(_start_template(imported, settings) for _ in range(_TEMPLATES_OF_A_KIND))


def _start_template(imported, settings):
    """Gives the socket on which it takes orders. It ends when that is closed."""
    ours, theirs = socket.socketpair()
    with theirs:
        template = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno()), *imported],
            env=dict(_ENVIRONMENT.items() - _USUAL | settings),
            pass_fds=[theirs.fileno()],
            # Pipes, so that the streams that its forks inherit expect no terminal and never seek.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    assert ours.recv(1), template.communicate()[1].decode()
    atexit.register(lambda: (ours.close(), template.kill(), template.communicate()))
    return ours


class _Fork(subprocess.Popen):
    """It is not our child, so its parent sends us its id and later its exit code, a line each."""

    def __init__(self, template, arguments, **options):
        self._template = template
        super().__init__(arguments, **options)

    def _execute_child(self, arguments, _program, _before, _close, _pass, cwd, env, *rest):
        pipes = rest[3:9]  # the two ends of each standard stream, or -1
        streams = [number if end == -1 else end for number, end in enumerate(pipes[i] for i in (0, 3, 5))]
        ours, theirs = socket.socketpair()
        with ours, theirs:
            socket.send_fds(self._template, [b"!"], [theirs.fileno(), *streams])
            ours.sendall(json.dumps([arguments, str(cwd or Path.cwd()), env]).encode() + b"\n")
            self._news = ours.makefile("rb", buffering=0)
        self._close_pipe_fds(*pipes)
        self.pid = int(self._news.readline())

    def poll(self):
        return self._hear(0)

    def wait(self, timeout=None):
        if self._hear(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def _hear(self, seconds):
        if self.returncode is None and select.select([self._news], [], [], seconds)[0]:
            with self._news:
                self.returncode = int(self._news.readline())
        return self.returncode


# What follows runs in the template.


def _take_orders(orders):
    """Returns only in a new process, with the arguments of its program."""
    signal.signal(signal.SIGCHLD, _reap)
    orders.send(b"!")
    while descriptors := socket.recv_fds(orders, 1, 4)[1]:
        if os.fork() == 0:
            orders.close()
            return _fork_and_report(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _reap(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _fork_and_report(news, *streams):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with os.fdopen(news, "rb") as order:
        arguments, cwd, env = json.loads(order.readline())
        child = os.fork()
        for number, stream in enumerate(streams):
            if not child:
                os.dup2(stream, number)
            os.close(stream)
        if child:
            try:
                os.write(news, b"%d\n" % child)
                os.write(news, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            finally:
                os._exit(0)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    return arguments


def _run(arguments):
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    gc.disable()
    for name in sys.argv[2:]:
        importlib.import_module(name)
    gc.freeze()  # or each fork's collector would copy the whole heap
    gc.enable()
    _run(_take_orders(socket.socket(fileno=int(sys.argv[1]))))
