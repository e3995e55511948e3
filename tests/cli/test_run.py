import json
import signal
import subprocess
import sys

import pytest


def test_the_result_goes_to_stdout_and_progress_to_stderr(cli):
    result = cli("run", "flows.py:chain", "--input", '{"text": "olá"}', code=0)
    assert result.json == {"text": "olá", "log": ["a", "b", "c"]}
    assert "b finished" in result.err
    assert "Done: reused 0 tasks, ran 3." in result.err
    assert (cli.folder / ".retoma/runs.db").exists()


def test_db_replaces_a_compiled_graphs_checkpointer(cli):
    cli("run", "flows:compiled", "--thread", "t", env={"RETOMA_DB": "other.db"}, code=0)
    assert cli("show", "t", "--db", "other.db", "--json").json["status"] == "done"
    assert not (cli.folder / ".retoma").exists()


def test_the_result_is_what_invoke_returns(cli):
    assert cli("run", "flows.py:narrow", "--input", '{"text": "private"}').json == {"log": ["a"]}
    assert cli("run", "flows.py:workflow", "--input", "4", "--thread", "w").json == {"twice": 8}
    assert cli("show", "w", "--json").json["values"] == {"twice": 8}


def test_input_from_a_windows_file_or_stdin(cli):
    (cli.folder / "in.json").write_bytes('{\r\n"text": "ação"\r\n}\r\n'.encode("utf-16"))
    assert cli("run", "flows.py:chain", "--input", "@in.json").json["text"] == "ação"
    assert cli("run", "flows.py:chain", "--input", "@-", stdin=b'{"text": 1}').json["text"] == 1


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["flows.py:nothing"], "flows.py has no 'nothing'"),
        (["flows.py:chain", "--input", "{'a': 1}"], "--input is not valid JSON"),
        (["flows.py:chain", "--max-usd", "nan"], "a limit is zero or more"),
        (["flows.py:chain", "--thread", ""], "cannot be empty"),
        (["--wrong"], "No such option"),
    ],
)
def test_bad_usage_is_one_line_and_one_document_and_creates_nothing(cli, args, message):
    result = cli("run", *args, "--json", code=2)
    assert message in result.err.splitlines()[0]
    assert "Traceback" not in result.err
    assert message in result.json["error"]["message"]
    assert not (cli.folder / ".retoma").exists()


def test_input_that_the_graph_refuses_leaves_no_thread(cli):
    assert "Traceback" not in cli("run", "flows.py:chain", "--input", "[1]", code=2).err
    assert cli("runs", "--json").json == []


@pytest.mark.parametrize("target", ["broken.py:graph", "broken:graph"])
def test_an_error_on_import_shows_only_the_users_frames(cli, target):
    cli.write("broken.py", "import no_such_dependency")
    err = cli("run", target, code=2).err
    assert [line for line in err.splitlines() if "File" in line] == [
        f'  File "{cli.folder / "broken.py"}", line 1, in <module>'
    ]
    assert "No module named 'no_such_dependency'" in err


def test_a_failure_shows_only_the_users_frames_and_a_command_that_works(cli, calls):
    failed = cli(
        "run", "flows.py:nested", "--thread", "-it's $mine", "--db", "a b.db", env={"FAIL": "b"}, code=1
    )
    frames = [line for line in failed.err.splitlines() if line.startswith("  File")]
    assert frames
    assert all("flows.py" in frame for frame in frames)
    assert "error: In inner/b: ValueError: b broke" in failed.err
    assert failed.out == ""
    assert "reused 2 tasks, ran 2" in cli(*failed.hint, code=0).err  # b and c; "inner" has no code to run
    assert calls() == ["first", "a", "b", "b", "c"]


def test_a_full_disk_is_one_line_and_leaves_the_run_resumable(cli, calls):
    failed = cli("run", "flows.py:bulky", env={"FAIL": "disk"}, code=1)
    assert "error: Cannot write to the SQLite database" in failed.err
    assert "Traceback" not in failed.err
    cli(*failed.hint, code=0)
    assert calls() == ["a", "c"]


def test_a_node_that_exits_is_not_a_success(cli):
    result = cli("run", "flows.py:leaving", "--json", code=1)
    assert (result.json["error"]["class"], result.json["next"]) == ("SystemExit", ["leave"])


def test_json_is_one_document_whatever_nodes_print_and_a_warning_is_one_line(cli):
    result = cli("run", "flows.py:noisy", "--json", code=0)
    assert result.json["status"] == "done"
    assert {"from print", "from a child"} <= set(result.err.splitlines())
    (warning,) = [line for line in result.err.splitlines() if "warning" in line.lower()]
    assert warning.startswith("warning: ")
    assert "'log'" in warning


def test_an_unfinished_thread_is_refused_without_restart(cli, calls):
    cli("run", "flows.py:chain", "--thread", "t", env={"FAIL": "b"}, code=1)
    assert cli("run", "flows.py:chain", "--thread", "t", code=2).hint == ["resume", "t"]
    assert calls() == ["a", "b"]
    restarted = cli("run", "flows.py:chain", "--thread", "t", "--restart", "--json", code=0)
    assert (restarted.json["reused"], restarted.json["ran"]) == (0, 3)
    assert "warning" not in restarted.err


@pytest.mark.parametrize(("graph", "held"), [("chain", "b"), ("asynchronous", "slow")])
def test_ctrl_c_leaves_a_resumable_run(cli, calls, graph, held):
    process = cli.start("run", f"flows.py:{graph}", "--json", env={"HOLD": held})
    process.wait_for("holding")
    process.popen.send_signal(signal.SIGINT)
    process.popen.wait()  # before `finish` lets the node go
    stopped = process.finish()
    assert (stopped.code, stopped.json["status"]) == (130, "stopped")
    assert "Traceback" not in stopped.err
    assert held in cli(*stopped.hint, code=0).json["log"]
    assert calls().count("a") == 1


def test_sigterm_lets_the_task_in_flight_finish(cli, calls):
    process = cli.start("run", "flows.py:chain", env={"HOLD": "b"})
    process.wait_for("holding")
    process.popen.terminate()
    process.wait_for("Stopping when")
    drained = process.finish()
    assert (drained.code, calls()) == (143, ["a", "b"])
    assert "reused 2 tasks, ran 1" in cli(*drained.hint, code=0).err


def test_a_second_sigterm_stops_at_once(cli):
    process = cli.start("run", "flows.py:chain", "--json", env={"HOLD": "b"})
    process.wait_for("holding")
    process.popen.terminate()
    process.wait_for("Stopping when")
    process.popen.terminate()
    assert process.popen.wait() == 143
    assert process.finish().json["next"] == ["b"]


def test_durability_exit_writes_nothing_before_the_end(cli):
    process = cli.start("run", "flows.py:chain", "--durability", "exit", env={"HOLD": "c"})
    process.wait_for("holding")
    assert cli("runs", "--json").json == []
    assert json.loads(process.finish().out)["log"] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("flag", "limit", "done", "larger"),
    [
        ("--max-steps", 2, ["a", "b1", "b2"], "4"),
        ("--max-model-calls", 2, ["a", "b1"], "4"),
        ("--max-tokens", 200, ["a", "b1"], "400"),
        ("--max-usd", 0.5, ["a", "b1"], "1"),
    ],
)
def test_a_budget_stops_the_run_and_a_larger_one_finishes_it(cli, calls, flag, limit, done, larger):
    stopped = cli("run", "flows.py:costly", flag, limit, code=1)
    assert calls() == done
    assert "Traceback" not in stopped.err
    assert stopped.hint[-2:] == [flag, larger]
    assert "Spent 3 model calls, 300 tokens, $0.7500." in cli(*stopped.hint, code=0).err
    assert calls() == ["a", "b1", "b2", "c"]


def test_a_flag_changes_one_limit_and_keeps_the_others(cli):
    assert "seconds=0" in cli("run", "flows.py:capped", "--thread", "t", "--max-seconds", 0, code=1).err
    assert "seconds=0" in cli("resume", "t", "--max-steps", 9, code=1).err
    assert "model_calls=2" in cli("resume", "t", "--max-seconds", 999, code=1).err


MODELS = """
from pydantic import BaseModel
from retoma import StateGraph, interrupt

class Question(BaseModel):
    size: int

class Reply(BaseModel):
    reply: str

class State(Question, Reply):
    pass

def answer(state: Question, runtime):
    return {"reply": runtime.context["word"] * state.size + interrupt("And?")}

graph = StateGraph(State, input_schema=Question, output_schema=Reply).add_node(answer)
graph.set_entry_point("answer")
"""


def test_pydantic_schemas_and_a_context(cli):
    cli.write("models.py", MODELS)
    refused = cli("run", "models.py:graph", "--thread", "t", "--input", '{"size": "x"}', "--json", code=2)
    assert refused.err.count("\n") == 1 and "Question. size: Input should be" in refused.err
    assert refused.json["error"]["class"] == "UsageError"
    context = ("--context", '{"word": "hush"}')
    paused = cli("run", "models.py:graph", "--thread", "t", "--input", '{"size": 2}', *context, code=3)
    assert paused.hint == ["resume", "t", "--context", "JSON", "--answer", "JSON"]
    assert cli("resume", "t", *context, "--answer", '"!"', code=0).json == {"reply": "hushhush!"}


def test_closed_standard_streams_do_not_stop_a_run(cli, calls):
    closing = ["sh", "-c", 'exec "$0" -m retoma run flows.py:chain --db runs.db <&- >&- 2>&-', sys.executable]
    assert subprocess.run(closing, cwd=cli.folder).returncode == 0
    assert calls() == ["a", "b", "c"]
