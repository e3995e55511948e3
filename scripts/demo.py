"""Summarise the project's docs, kill that process partway, and resume it. `make demo` runs this.

python scripts/demo.py [PATH...]
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
THREAD = "demo"
ATTEMPTS = 20


def start(*args: str, **pipes: int) -> subprocess.Popen[str]:
    return subprocess.Popen([sys.executable, "-m", "retoma", *args], encoding="utf-8", **pipes)


def announce(*args: str) -> None:
    print(f"\n$ retoma {shlex.join(args)}", flush=True)


def retoma(*args: str, **pipes: int) -> None:
    """Run a command in plain sight."""
    announce(*args)
    if start(*args, **pipes).wait():
        sys.exit(f"`retoma {args[0]}` failed.")


def show() -> dict:
    process = start("show", THREAD, "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    out, err = process.communicate()
    if process.returncode:
        sys.exit(err)
    return json.loads(out)


def summarize_and_kill(paths: list[str]) -> None:
    """Send SIGKILL as soon as the progress lines show that a third of the files are done."""
    args = ("summarize", *paths, "--thread", THREAD)
    announce(*args)
    lines = []
    with start(*args, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        for line in process.stderr:
            lines.append(line)
            if line.startswith("["):
                done, total = map(int, line[1 : line.index("]")].split("/"))
                if done >= total // 3:
                    process.kill()
                    break
        else:
            sys.exit("".join(lines) + "There was no work to interrupt.")
        lines += process.stderr
    print("".join(lines) + f"$ kill -9 {process.pid}")


def finished_files(thread: dict) -> list[str]:
    writes = [task["writes"] for task in thread["tasks"] if task["node"] == "summarize" and task["writes"]]
    return [outcome["job"]["name"] for write in writes for outcome in write["outcomes"].values()]


def crash_partway(paths: list[str], folder: Path) -> dict:
    """Nothing slows the process down for us, so the journal decides whether the kill came in time."""
    for attempt in range(ATTEMPTS):
        os.environ["RETOMA_DB"] = str(folder / f"runs-{attempt}.db")
        summarize_and_kill(paths)
        thread = show()
        if thread["status"] == "crashed" and 0 < len(finished_files(thread)) < len(thread["values"]["files"]):
            return thread
        print("Every file had finished before the signal arrived. Starting again on a new journal.")
    sys.exit("These files are summarised too quickly to stop partway. Give the demo more of them.")


def main(paths: list[str]) -> None:
    os.environ.update(PYTHONUTF8="1", TTY_INTERACTIVE="0")  # a line for each file, in place of the bar
    if not paths:
        os.chdir(ROOT)
        paths = ["README.md", "docs"]
    with tempfile.TemporaryDirectory() as folder:
        crashed = crash_partway(paths, Path(folder))
        retoma("runs")
        retoma("resume", THREAD, "--dry-run")
        retoma("resume", THREAD)
        retoma("runs")
    kept, total = finished_files(crashed), len(crashed["values"]["files"])
    print(
        f"\nThe kill left {len(kept)} of {total} files finished in the journal, and the resume reused them:"
    )
    print(*(f"  {name}" for name in kept), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
