"""Runs the real `retoma serve` in a subprocess, on a free loopback port.

with Server(folder, "flow.py:graph", token="...") as server:    # leaving the block kills it
    server.url, server.db
    server.http.get("/ok")              # httpx, with the token
    server.client.threads.create()      # the official sync client; `server.async_client()` is the other
    server.kill(); server.start()       # the same database, and the same port
"""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import httpx
import langgraph_sdk
from support import warm


def until(condition, seconds=60):
    """The first true result of `condition`, for what another process brings about."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still not so: {condition}"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, folder, *arguments, token=None, db=None, env=None, imported=warm.SERVER):
        """The process runs in `folder`, and may import `support`."""
        self.folder, self.arguments, self.token = Path(folder), arguments, token
        self.db = str(db or self.folder / "runs.db")
        self._imported = imported
        self.port, self.process, self.http, self.client = 0, None, None, None
        self._log = self.folder / f"server-{id(self)}.log"
        self._env = {name: value for name, value in os.environ.items() if name != "RETOMA_TOKEN"}
        self._env |= {"PYTHONPATH": warm.path_with_tests(), "PYTHONDONTWRITEBYTECODE": "1", **(env or {})}
        self._env |= {"RETOMA_TOKEN": token} if token else {}

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *error):
        self.kill()
        self.http.close()
        self.client.close()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        """What it has printed since its last start."""
        return self._log.read_text()

    def start(self):
        command = ["serve", *self.arguments, "--db", self.db, "--port", self.port]
        with self._log.open("wb") as log:
            self.process = warm.popen(
                ["-m", "retoma", *command],
                imported=self._imported,
                cwd=self.folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        until(lambda: self.process.poll() is not None or self._listening())
        assert self._listening(), self.log
        self.port = int(self._listening()[1])
        if self.http is None:
            headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
            self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
            self.client = langgraph_sdk.get_sync_client(url=self.url, api_key=self.token)
        return self

    def _listening(self):
        return re.search(r"Listening on http://\S+:(\d+)\s", self.log)

    def async_client(self):
        return langgraph_sdk.get_client(url=self.url, api_key=self.token)

    def kill(self, how=signal.SIGKILL):
        """Signal it, wait for its end, and give its exit code."""
        self.process.send_signal(how)
        return self.process.wait()

    # For the graphs of tests/server/served_flows.py

    def marks(self, name):
        """What the nodes have done for the input of this name."""
        file = self.folder / "marks"
        lines = file.read_text().splitlines() if file.exists() else []
        return [line.partition(" ")[2] for line in lines if line.startswith(f"{name} ")]

    def begin(self, graph, name, **more):
        """Start a run on the thread `name`, and give its id."""
        run = self.client.runs.create(name, graph, input={"name": name}, if_not_exists="create", **more)
        return run["run_id"]

    def wait_until_held(self, name, times=1):
        until(lambda: self.marks(name).count("wait") >= times)

    def release(self, name):
        (self.folder / f"{name}.go").touch()
