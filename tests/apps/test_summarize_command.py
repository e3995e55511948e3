import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import Cli

SAMPLES = Path(__file__).parent / "samples"
ROOT = Path(__file__).parents[2]


@pytest.fixture
def cli(tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "in")
    with Cli(tmp_path) as cli:
        yield cli


def named(word, text):
    return set(re.findall(rf"^\[\d+/\d+\] {word} (.+)$", text, re.M))


def crash(cli, *more):
    """Kill it after its first file. The last file is long, so that there is work left."""
    cli.write("in/z.txt", "".join(f"Hive {n} holds {n % 97} combs of honey.\n\n" for n in range(6000)))
    process = cli.start("summarize", "in", "--thread", "t", *more)
    process.wait_for("[1/3]")
    killed = process.signal(signal.SIGKILL)
    assert killed.code == -signal.SIGKILL
    return named("summarised", killed.err)


def test_the_report_goes_to_stdout_and_skipped_files_are_named(cli):
    cli.write("in/blank.md", "")
    result = cli("summarize", "in", "gone.txt", code=0, env={"PYTHONIOENCODING": "ascii"})
    assert "O manguezal é" in result.out
    assert result.out.startswith("# Summary of 2 documents (2 skipped)\n\nThese summaries are extractive")
    assert named("summarised", result.err) == {"in/bees.md", "in/mangue.txt"}
    assert named("skipped", result.err) == {
        "in/blank.md: empty: it holds no text",
        "gone.txt: missing: there is no such file",
    }


def test_json_and_a_saved_report_that_is_not_read_back(cli):
    for _ in range(2):
        found = cli("summarize", "in", "--output", "in/report.md", "--json", code=0).json
        assert (found["status"], found["method"], found["skipped"]) == ("done", "extractive", [])
        assert [(d["language"], len(d["key_points"])) for d in found["documents"]] == [("en", 5), ("pt", 5)]
        assert (cli.folder / "in/report.md").read_text(encoding="utf-8") == found["report"]


def test_each_way_on_from_a_kill(cli):
    finished, report = crash(cli, "--output", "out/report.md"), cli.folder / "out/report.md"
    dbs = [shutil.copytree(cli.folder / ".retoma", cli.folder / name) / "runs.db" for name in "ab"]
    expected = cli("summarize", "in", code=0).out

    from_elsewhere = ("resume", "t", "--db", dbs[0]), cli.folder / "in"
    same_command = ("summarize", "./in/", "-o", report, "--thread", "t", "--db", dbs[1]), cli.folder
    for command, cwd in (from_elsewhere, same_command):
        result = cli(*command, cwd=cwd, code=0)
        assert finished <= named("reused", result.err)
        assert "in/z.txt" in named("summarised", result.err)
        assert not finished & named("summarised", result.err)
        assert (result.out, report.read_text(encoding="utf-8")) == ("", expected)
        report.unlink()

    assert "--restart" in cli("summarize", "in/bees.md", "--thread", "t", code=2).err
    assert "of 1 document" in cli("summarize", "in/bees.md", "--thread", "t", "--restart", code=0).out


def test_another_graphs_thread_is_refused(cli):
    cli("run", f"{ROOT}/examples/pipeline.py:graph", "--input", '{"text": "a"}', "--thread", "t", code=0)
    assert "not started by" in cli("summarize", "in", "--thread", "t", code=2).err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nowhere"], "no file or folder 'nowhere'"),
        (["in", "-o", "in/bees.md"], "would overwrite"),
        (["in", "-o", "in"], "name of a file"),
        (["in", "-o", "in/bees.md/report.md"], "not a writable folder"),
    ],
)
def test_mistakes_are_refused_before_any_work(cli, args, message):
    assert message in cli("summarize", *args, code=2).err
    assert not (cli.folder / ".retoma").exists()


def test_nothing_to_summarise_is_a_failure_that_keeps_the_old_report(cli):
    old = cli.write("report.md", "old")
    for command in (("summarize", cli.write("a.txt", ""), "-o", old, "--thread", "t"), ("resume", "t")):
        assert "every file was skipped" in cli(*command, code=1).err
    assert old.read_text() == "old"


def test_a_terminal_gets_a_bar(cli):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "retoma", "summarize", "in"]
    env = {**os.environ, "TERM": "xterm", "TTY_INTERACTIVE": "1"}
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "wb") as stderr:
        subprocess.run(command, cwd=cli.folder, env=env, stdout=subprocess.DEVNULL, stderr=stderr, check=True)
        drawn = b""
        while b"Done" not in drawn:
            drawn += shown.read(65536)
    assert b"Summarising" in drawn
    assert b"2/2" in drawn


def test_the_demo_kills_partway_and_reuses_what_had_finished(tmp_path):
    demo = [sys.executable, ROOT / "scripts/demo.py"]
    ran = subprocess.run(demo, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert re.search(r"kill -9.*demo +crashed.*# Summary of.*demo +done", ran.stdout, re.S)
    kept, total, names = re.search(r"The kill left (\d+) of (\d+) .*:\n((?s:.*))", ran.stdout).groups()
    assert 0 < int(kept) < int(total)
    pictures = {line.partition(":")[0] for line in named("skipped", ran.stderr)}
    assert named("reused", ran.stderr) == set(names.split()) - pictures
    assert len(named("summarised", ran.stderr) | pictures - set(names.split())) == int(total) - int(kept)
    assert not list(tmp_path.iterdir())
