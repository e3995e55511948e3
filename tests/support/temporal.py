"""A Temporal dev server of the tests' own, on free loopback ports, and `retoma worker` processes."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import warm
from support.postgres import free_port

PATIENCE = 90


def _missing(message):
    if os.environ.get("RETOMA_REQUIRE_SERVERS") == "1":
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def _program():
    try:
        import temporalio  # noqa: F401
    except ImportError:
        _missing("Temporal's SDK is not installed: pip install '.[temporal]'")
    return shutil.which(os.environ.get("RETOMA_TEMPORAL_BIN") or "temporal") or (
        shutil.which("temporal")
        or _missing(
            "The temporal command is not installed. Run `micromamba create -y -p DIR -c conda-forge "
            "temporalio-cli`, and set RETOMA_TEMPORAL_BIN=DIR/bin/temporal."
        )
    )


def until(condition, what, seconds=PATIENCE):
    """Wait for something that another process does, and return it."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.03)
    return found


class Temporal:
    """It keeps its workflows in a file, so they outlive `restart`."""

    def __init__(self):
        program, ports = _program(), set()
        while len(ports) < 3:
            ports.add(free_port())
        port, http, metrics = ports
        self.address, self.process = f"127.0.0.1:{port}", None
        self.directory = Path(tempfile.mkdtemp(prefix="retoma-temporal-"))
        options = f"--ip 127.0.0.1 --port {port} --http-port {http} --metrics-port {metrics} --headless"
        self._command = [program, "server", "start-dev", *options.split(), "--db-filename", "temporal.db"]

    def start(self):
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(self._command, cwd=self.directory, stdout=log, stderr=log)
        until(self._is_serving, "Temporal to start")

    def _is_serving(self):
        from temporalio.service import RPCError

        assert self.process.poll() is None, (self.directory / "log").read_text()
        try:
            return self.ask(lambda client: client.count_workflows())
        except (RuntimeError, RPCError):
            return False

    def ask(self, question):
        """Await `question(client)`."""
        from temporalio.client import Client

        async def connect_and_ask():
            return await question(await Client.connect(self.address))

        with ThreadPoolExecutor(1) as apart:  # Playwright keeps a loop running in the test's own thread
            return apart.submit(asyncio.run, connect_and_ask()).result()

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)


class Workers:
    """Worker processes in `folder`, each with its log there. Leaving the block kills them."""

    def __init__(self, folder, *options):
        self.folder, self._options, self._started = Path(folder), options, []

    def start(self, *arguments, ready=True, imported=warm.FLEET):
        log = self.folder / f"worker-{len(self._started)}.log"
        command = ["-m", "retoma", "worker", *arguments, *self._options]
        with log.open("wb") as output:
            process = warm.popen(command, imported=imported, cwd=self.folder, stdout=output, stderr=output)
        process.log = log
        self._started.append(process)
        if ready:
            until(lambda: "Serving" in log.read_text() or process.poll() is not None, "a worker to start")
            assert "Serving" in log.read_text(), log.read_text()
        return process

    def logs(self):
        return "".join(process.log.read_text() for process in self._started)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self._started:
            process.send_signal(signal.SIGKILL)
            process.wait()
