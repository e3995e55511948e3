import os
import signal
import subprocess
import sys


def kill_during(cli, graph, held):
    process = cli.start("run", graph, "--thread", "t", env={"HOLD": held})
    process.wait_for("holding")
    process.signal(signal.SIGKILL)


def test_a_killed_run_resumes_from_any_folder_with_nothing_but_its_id(cli, calls):
    kill_during(cli, "flows:chain", "c")
    cut = cli("resume", "t", "--dry-run", "--json", code=0).json
    assert (cut["status"], cut["cut"]["reuse"], cut["cut"]["run"]) == ("crashed", {"a": 1, "b": 1}, {"c": 1})
    assert calls() == ["a", "b", "c"]
    (cli.folder / "elsewhere").mkdir()
    resumed = cli("resume", "t", "--db", "../.retoma/runs.db", "--json", cwd=cli.folder / "elsewhere", code=0)
    assert resumed.err.splitlines()[0] == f"Loading {cli.folder}/flows:chain"
    assert (resumed.json["reused"], resumed.json["ran"]) == (2, 1)
    assert calls() == ["a", "b", "c", "c"]


def test_finished_tasks_of_a_failed_step_are_reused(cli, calls):
    cli("run", "flows.py:fan", "--thread", "t", env={"FAIL": "item2"}, code=1)
    assert "reuse  3 tasks  item (3 tasks)\n  run    1 task   item" in cli("resume", "t", "--dry-run").out
    assert "reused 3 tasks, ran 1" in cli("resume", "t", code=0).err
    assert sorted(calls()) == ["item0", "item1", "item2", "item2", "item3"]


def test_a_running_thread_is_left_to_its_owner(cli, calls):
    process = cli.start("run", "flows.py:chain", "--thread", "t", env={"HOLD": "b"})
    process.wait_for("holding")
    assert [entry["thread"] for entry in cli("runs", "--status", "running", "--json").json] == ["t"]
    assert "running in another process" in cli("resume", "t", code=1).err
    assert "being run by someone else" in cli("delete", "t", code=1).err
    assert (process.finish().code, calls()) == (0, ["a", "b", "c"])


def test_a_question_waits_for_its_answer_and_null_is_one(cli, calls):
    paused = cli("run", "flows.py:approval", "--thread", "t", code=3)
    assert "Pay?" in paused.out
    assert paused.hint == ["resume", "t", "--answer", "JSON"]
    again = cli("resume", "t", code=3)
    assert (again.out, again.hint) == (paused.out, paused.hint)
    assert cli("resume", "t", "--answer", "null", "--dry-run", "--json").json["cut"]["run"] == {"approve": 1}
    assert cli("resume", "t", "--answer", "null", code=0).json == {"log": ["a", None, "c"]}
    assert "no open question" in cli("resume", "t", "--answer", "true", code=2).err
    assert "reused 3 tasks, ran 0" in cli("resume", "t", code=0).err
    assert calls() == ["a", "c"]


def test_an_answer_that_does_not_fit_leaves_the_question_open(cli):
    cli("run", "flows.py:typed", "--thread", "t", code=3)
    refused = cli("resume", "t", "--answer", '"many"', "--json", code=2)
    assert [question["value"] for question in refused.json["questions"]] == ["How many?"]
    assert "error: The answer does not fit" in refused.err
    assert "Traceback" not in refused.err
    assert cli("resume", "t", "--answer", "3", code=0).json == {"log": [3]}


def test_an_answer_that_its_node_failed_on_is_replaced_by_one_who_has_seen_that(cli):
    cli("run", "flows.py:picky", "--thread", "t", code=3)
    seen = cli("show", "t", "--json").json["revision"]
    cli("resume", "t", "--answer", '"ten"', "--if-revision", seen, code=1)
    for more in ([], ["--again", "--answer", "10"]):
        assert "has moved on" in cli("resume", "t", "--if-revision", seen, *more).err
    assert cli("resume", "t", "--again", "--answer", "10", code=0).json == {"log": [10]}


def test_each_of_several_questions_is_answered_by_its_id(cli):
    left, right = cli("run", "flows.py:two_questions", "--thread", "t", "--json", code=3).json["questions"]
    assert (left["node"], right["node"]) == ("left", "right")
    assert "2 open questions" in cli("resume", "t", "--answer", "1", code=2).err
    half = cli("resume", "t", "--question", right["id"][:10], "--answer", "2", "--json", code=3).json
    assert (half["questions"], half["ran"]) == ([left], 1)
    assert cli("resume", "t", "--answer", f'{{"{left["id"]}": 1}}', code=0).json == {"log": [1, 2]}


def test_of_two_racing_answers_one_acts_and_the_other_is_told(cli, calls):
    cli("run", "flows.py:approval", "--thread", "t", code=3)
    racers = [cli.start("resume", "t", "--answer", answer, "--json") for answer in ("true", "false")]
    won, lost = sorted((racer.finish() for racer in racers), key=lambda result: result.code)
    assert (won.code, won.json["status"], lost.json["status"]) == (0, "done", "error")
    assert calls() == ["a", "c"]


def test_a_breakpoint_takes_no_answer(cli):
    paused = cli("run", "flows.py:gated", "--thread", "t", code=3)
    assert "Paused before b" in paused.err
    assert cli("resume", "t", "--answer", "1", code=2).hint == paused.hint
    assert cli(*paused.hint, code=0).json == {"log": ["a", "b", "c"]}


def test_a_thread_from_a_script_needs_its_target_and_keeps_its_classes(cli):
    script = subprocess.run(
        [sys.executable, "flows.py"], cwd=cli.folder, env={**os.environ, "FAIL": "b"}, capture_output=True
    )
    assert b"b broke" in script.stderr
    assert cli("resume", "script", code=2).hint == ["resume", "script", "--target", "FILE.py:NAME"]
    assert cli("resume", "script", "--target", "flows.py:points", code=0).json["text"] == 1


def test_code_that_lacks_the_pending_node_is_refused(cli):
    cli("run", "flows.py:chain", "--thread", "t", env={"FAIL": "b"}, code=1)
    assert "pending work for node 'b'" in cli("resume", "t", "--target", "flows.py:fan", code=2).err
    cli("resume", "t", code=0)


def test_an_effect_in_doubt_is_shown_and_a_finished_one_is_reused(cli, calls):
    kill_during(cli, "flows.py:payment", "second")
    assert [e["status"] for e in cli("show", "t", "--json").json["effects"]] == ["finished", "in_doubt"]
    assert "find in doubt  1 effect  charge in pay" in cli("show", "t").out
    cli("resume", "t", code=0)
    assert calls() == ["first", "second", "second"]


def test_an_effect_that_must_not_repeat_asks(cli, calls):
    kill_during(cli, "flows.py:mail", "letter")
    assert "may or may not have happened" in cli("resume", "t", code=3).out
    assert cli("resume", "t", "--answer", '{"result": {"log": ["sent"]}}', code=0).json == {"log": ["sent"]}
    assert calls() == ["letter"]
