"""Real processes to kill, and a record of what they did that outlives them.

A child is a Python file that calls `mark` as it works. Its parent reads each mark as it is made, and
kills the child with SIGKILL at a chosen one. No mark is lost, even one made just before the kill.
"""

import os
import subprocess
import time
from contextlib import contextmanager

from support import warm


def trials(default=3):
    """The seeds of a crash test. RETOMA_TRIALS sets how many."""
    return range(int(os.environ.get("RETOMA_TRIALS", default)))


def mark(label):
    """In the child: tell the parent. One write, so parallel marks do not mix and a kill loses none."""
    os.write(1, f"{label}\n".encode())


class Child:
    def __init__(self, process):
        self.process = process
        self.marks = []

    def wait_for(self, wanted):
        """Read up to the mark `wanted`, or with a number up to that many marks."""
        while len(self.marks) < wanted if isinstance(wanted, int) else wanted not in self.marks:
            line = self.process.stdout.readline()
            assert line, f"The child ended before {wanted!r}, after {self.marks}"
            self.marks.append(line.rstrip("\n"))

    def kill(self, *, after=0.0):
        """SIGKILL it, `after` so many seconds, and return every mark that it made."""
        time.sleep(after)
        self.process.kill()
        return self._rest()

    def finish(self, code=0):
        """Close its standard input, wait for it to exit with `code`, and return every mark that it made."""
        self.process.stdin.close()
        marks = self._rest()
        assert self.process.returncode == code, marks
        return marks

    def _rest(self):
        self.marks += self.process.stdout.read().splitlines()
        self.process.wait()
        return self.marks


@contextmanager
def child(script, *arguments, imported=warm.LIBRARY):
    """Run a Python file, which may import `support`. It is dead by the end of the block."""
    with warm.popen(
        [script, *arguments],
        imported=imported,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": warm.path_with_tests()},
    ) as process:
        try:
            yield Child(process)
        finally:
            process.kill()


def wait_to_be_killed():
    """In the child: block until the parent kills it, calls `finish` or dies."""
    os.read(0, 1)
