"""`retoma tutor`, in real processes."""

import signal
import threading

import pytest
from support.cli import Cli
from support.provider import Provider, Reply, ToolCall


@pytest.fixture
def cli(tmp_path):
    with Cli(tmp_path, RETOMA_CACHE_DIR=str(tmp_path / "cache"), LC_ALL="C.UTF-8") as cli:
        yield cli


def test_memory_lasts_across_processes(cli):
    first = cli("tutor", "-4 + 1", "--student", "Ana", code=0)
    assert first.out == "-4 + 1 = -3\n"
    assert "Offline" in first.err
    second = cli("tutor", "--json", "--student", "Ana", "e depois some 10,5", code=0).json
    assert second["answer"] == "(-3) + 10,5 = 7,5"
    assert [(step["tool"], step["output"]) for step in second["steps"]] == [("calculator", "7.5")]


def test_a_chat_names_skipped_files_and_stops_at_exit(cli):
    cli.write("notes/a.txt", "A derivada mede a taxa de variação.")
    cli.write("notes/empty.txt", "")
    lines = "o que é a derivada?\n\n2+2\nvezes 3\nsair\n5+5\n".encode()
    result = cli("tutor", "--material", "notes", stdin=lines, code=0)
    assert result.out.endswith("(a.txt, linha 1)\n2 + 2 = 4\n4 × 3 = 12\n")
    assert "skipped empty.txt" in result.err
    turns = cli("tutor", "--json", stdin=b"1+1\n+1\n", code=0).json["turns"]
    assert [turn["answer"] for turn in turns] == ["1 + 1 = 2", "2 + 1 = 3"]


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        (["hi", "--material", "nowhere"], "no folder"),
        ([" "], "empty"),
        (["hi", "--student", ""], "needs a name"),
        (["hi", "--model", "nonsense"], "does not name a model"),
    ],
)
def test_bad_usage_changes_nothing(cli, args, problem):
    assert problem in cli("tutor", *args, code=2).err
    assert not (cli.folder / ".retoma").exists()


def test_a_killed_turn_resumes_with_its_model_and_memory(cli):
    call = Reply(tool_calls=[ToolCall("calculator", {"expression": "3*7"})])
    with Provider(call, Reply(hold=threading.Event()), Reply("There are 21.")) as provider:
        model = ["--model", "openai:test", "--base-url", provider.url + "/v1"]
        process = cli.start("tutor", "How many pears are in 3 bags of 7?", *model)
        provider.wait_for(2, timeout=90)
        thread = process.signal(signal.SIGKILL).err.partition("Thread ")[2].split()[0]
        assert cli("resume", thread, code=0).out == "There are 21.\n"
    assert len(provider.requests) == 3
    assert cli("tutor", "add 1", code=0).out == "21 + 1 = 22\n"
