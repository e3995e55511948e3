"""Kill an unchanged `create_agent` program, resume it, and count what was spared. `make demo` runs this.

The agent uses Anthropic's real client, against a scripted model on loopback, so it needs no key and costs
nothing. The calls are counted here, at the model's end and in the tool's ledger, and not by retoma.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import chdir
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from demo import ROOT, THREAD, announce, retoma, show, start

ORDERS = range(101, 106)
FATAL_TURN = 4  # the process dies while it waits for this reply, counted from 0


class ScriptedModel(ThreadingHTTPServer):
    """It refunds one order a turn, and then sums up."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Messages)
        self.answered: list[int] = []
        self.victim: subprocess.Popen[str] | None = None

    def reply(self, request: dict) -> dict | None:
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        if turn == FATAL_TURN and self.victim:
            self.victim.kill()
            return None
        self.answered.append(turn)
        if turn < len(ORDERS):
            call = {"id": f"call_{turn}", "name": "refund", "input": {"order": ORDERS[turn]}}
            block, stop_reason = {"type": "tool_use", **call}, "tool_use"
        else:
            block, stop_reason = {"type": "text", "text": "All five orders are refunded."}, "end_turn"
        return {
            "id": f"msg_{turn}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": [block],
            "stop_reason": stop_reason,
            "usage": {"input_tokens": 20_000 + 2_000 * turn, "output_tokens": 400},
        }


class Messages(BaseHTTPRequestHandler):
    server: ScriptedModel

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if reply := self.server.reply(request):
            self.send_response_only(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())


def point_at(model: ScriptedModel) -> None:
    """Whatever keys, gateways and tracing the user has set up, nothing is to leave this machine."""
    for name in list(os.environ):
        if name.upper().startswith(("ANTHROPIC_", "LANGSMITH_", "LANGCHAIN_")) or "PROXY" in name.upper():
            del os.environ[name]
    os.environ.update(ANTHROPIC_BASE_URL=f"http://127.0.0.1:{model.server_port}", ANTHROPIC_API_KEY="unused")


def run_and_kill(model: ScriptedModel) -> None:
    input = json.dumps({"messages": f"Refund orders {ORDERS[0]} to {ORDERS[-1]}."})
    args = ("run", "refunds.py:agent", "--input", input, "--thread", THREAD)
    announce(*args)
    process = model.victim = start(*args)
    if process.wait() >= 0:
        sys.exit("The agent ended before it could be killed.")
    model.victim = None
    print(f"$ kill -9 {process.pid}")


def refunds() -> list[str]:
    return Path("ledger.txt").read_text().splitlines()


def kill_and_resume(model: ScriptedModel) -> None:
    print(f"\n$ cat refunds.py\n{Path('refunds.py').read_text()}", end="", flush=True)
    run_and_kill(model)
    replies, paid, dollars = list(model.answered), refunds(), show()["spent"]["usd"]
    retoma("resume", THREAD, stdout=subprocess.DEVNULL)  # its output is every message in full
    print("\n$ cat ledger.txt", *refunds(), sep="\n")
    repeated = sum(len(calls) - len(set(calls)) for calls in (model.answered, refunds()))
    print(
        f"\nSpared, against starting over: {len(replies)} model calls, {len(paid)} tool calls and "
        f"${dollars:.2f}. Finished calls repeated: {repeated}.\n"
        "The one model call that the kill cut off was made again.\n"
        "The dollars are scripted token counts at the model's list price."
    )
    if repeated:
        sys.exit(1)


def main() -> None:
    os.environ.update(PYTHONUTF8="1", RETOMA_DB="runs.db")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), ScriptedModel() as model:
        shutil.copy(ROOT / "examples/refunds.py", folder)
        point_at(model)
        threading.Thread(target=model.serve_forever, daemon=True).start()
        kill_and_resume(model)
        model.shutdown()


if __name__ == "__main__":
    main()
