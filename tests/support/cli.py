"""Runs the real `retoma` command in a subprocess.

with Cli(tmp_path) as cli:                 # leaving the block kills what is still running
    cli("run", "flow.py:graph", code=0)    # .out, .err, .code and .json
    process = cli.start("run", "flow.py:graph")
    process.wait_for("a line on stderr")
    process.signal(signal.SIGKILL)         # waits for the end, and gives the same kind of result
"""

import json
import os
import shlex
import signal
import subprocess
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from support import warm

_IMPORTED_BY = {"serve": warm.SERVER, "worker": warm.FLEET, "submit": warm.FLEET, "cancel": warm.FLEET}


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def hint(self):
        """The arguments of the last command that it printed."""
        line = [line for line in self.err.splitlines() if ": retoma " in line][-1]
        return shlex.split(line.partition(": retoma ")[2])


class Process:
    def __init__(self, args, cwd, env, stdin, imported):
        self._out, self._err = tempfile.TemporaryFile(), b""  # noqa: SIM115
        self.popen = warm.popen(
            ["-m", "retoma", *args],
            imported=imported,
            cwd=cwd,
            env=env,
            stdin=subprocess.PIPE,
            stdout=self._out,
            stderr=subprocess.PIPE,
            bufsize=0,
        )
        self._stdin = stdin

    def wait_for(self, text):
        """Read stderr up to the next line that has `text`."""
        for line in self.popen.stderr:
            self._err += line
            if text.encode() in line:
                return
        raise AssertionError(f"It ended without printing {text!r}:\n{self._err.decode()}")

    def signal(self, number):
        self.popen.send_signal(number)
        return self.finish()

    def finish(self):
        _, rest = self.popen.communicate(self._stdin)
        with self._out:
            self._out.seek(0)
            return Result(self.popen.returncode, self._out.read().decode(), (self._err + rest).decode())


class Cli:
    def __init__(self, folder, imported=None, **env):
        """`imported` is a kind of template from `warm`. By default it suits the command."""
        self.folder, self._imported, self._processes = Path(folder), imported, []
        inherited = {k: v for k, v in os.environ.items() if k not in ("RETOMA_DB", "FORCE_COLOR")}
        self._env = {**inherited, "PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": "1", **env}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self._processes:
            if not process._out.closed:
                process.signal(signal.SIGKILL)

    def __call__(self, *args, code=None, **how):
        """Run to the end. With `code`, that must be its exit code."""
        result = self.start(*args, **how).finish()
        assert code in (None, result.code), f"Exit code {result.code}, not {code}:\n{result.out}{result.err}"
        return result

    def start(self, *args, cwd=None, env=None, stdin=b""):
        imported = self._imported
        if imported is None:
            imported = _IMPORTED_BY.get(args[0] if args else None, warm.COMMAND)
        self._processes.append(Process(args, cwd or self.folder, self._env | (env or {}), stdin, imported))
        return self._processes[-1]

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path
