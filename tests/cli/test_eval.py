import json
import signal
from pathlib import Path

import pytest
from support import warm
from support.cli import Cli
from support.provider import API_KEY, Provider, Reply

GRAPHS = """
    import os, signal
    from pathlib import Path
    from typing import TypedDict
    from retoma import END, START, Budget, StateGraph, interrupt
    from retoma.graph import MessagesState

    class State(TypedDict, total=False):
        question: str
        folder: str
        answer: str
        sources: list
        tries: int
        model_calls: int

    def single(node, schema=State):
        return StateGraph(schema).add_node("work", node).add_edge(START, "work")

    def log(line):
        with open(Path(__file__).with_name("log"), "a+") as file:
            print(line, file=file, flush=True)
            file.seek(0)
            if line == os.environ.get("DIE_AT") and file.read().count(line) == 1:
                os.kill(os.getpid(), signal.SIGKILL)

    def work(state):
        question, tries = state["question"], state.get("tries", 0) + 1
        log(f"{question}/{tries}")
        if question == "fail":
            raise ValueError("no good")
        if question == "pause":
            interrupt("sure?")
        weak = question.startswith("hard") and tries == 1
        return {"answer": "weak" if weak else "right", "tries": tries, "model_calls": tries}

    def again(state):
        return "work" if state["answer"] == "weak" else END

    async def search(state):
        files = [f for f in sorted(Path(state["folder"]).iterdir()) if state["question"] in f.read_text()]
        return {"answer": "x", "sources": [{"path": str(f), "text": f.read_text()} for f in files]}

    def ask(state, runtime):
        from retoma.models import load_model
        model = load_model(runtime.context["model"], base_url=runtime.context["base_url"])
        return {"messages": [model.invoke(state["messages"])]}

    linear, searching, chat = single(work), single(search), single(ask, MessagesState)
    cyclic = single(work).add_conditional_edges("work", again)
    thrifty = cyclic.compile(budget=Budget(steps=1))
    diamond = single(lambda s: {"answer": "right"}).add_node("long", lambda s: {})
    diamond.add_edge(START, "long").add_edge("long", "work")
"""
COMPARE = ("eval", "graphs.py:cyclic", "--against", "graphs.py:linear", "--cases", "cases.csv")


@pytest.fixture
def cli(tmp_path):
    with Cli(tmp_path, warm.OPENAI, OPENAI_API_KEY=API_KEY) as cli:
        cli.write("graphs.py", GRAPHS)
        yield cli


def cases(cli, *questions):
    cli.write("cases.csv", "question,answer\n" + "".join(f"{question},right\n" for question in questions))


def evaluate(cli, graph, *more, code=0):
    return cli("eval", f"graphs.py:{graph}", "--cases", "cases.csv", "--json", *more, code=code).json


def test_it_tells_whether_the_cycle_helped(cli):
    cases(cli, *(f"hard {n}" for n in range(15)), *(f"easy {n}" for n in range(45)))
    result = cli(*COMPARE, "--thread", "t", "--jobs", 4, code=0)
    assert "By F1, clearly better: the target won 15 cases and lost 0." in result.out
    assert "warning" not in result.err
    report = cli("resume", "t", "--json", code=0).json
    assert [report["target"][name] for name in ("f1", "cycled", "model_calls")] == [1, 0.25, 1.25]
    assert [report["against"][name] for name in ("f1", "cycled", "recall_at_1")] == [0.75, 0, None]
    difference = report["difference"]["exact_match"]
    assert 0.1 < difference["low"] < difference["mean"] == 0.25 < difference["high"] < 0.4
    assert "eval-" not in cli("runs", code=0).out


def test_a_kill_inside_a_case_repeats_no_finished_case_or_step(cli, tmp_path_factory):
    cases(cli, "easy", "fail", "hard", "last")
    cli(
        "eval",
        "graphs.py:cyclic",
        "--cases",
        "cases.csv",
        "--thread",
        "t",
        env={"DIE_AT": "hard/2"},
        code=-signal.SIGKILL,
    )
    (cli.folder / "cases.csv").unlink()
    db, elsewhere = cli.folder / ".retoma/runs.db", tmp_path_factory.mktemp("elsewhere")
    report = cli("resume", "t", "--db", db, "--json", cwd=elsewhere, code=0).json
    assert (cli.folder / "log").read_text() == "easy/1\nfail/1\nhard/1\nhard/2\nhard/2\nlast/1\n"
    assert (report["cases"], report["target"]["f1"], report["target"]["cycled"]) == (4, 0.75, 0.25)


def test_failed_and_paused_cases_count_as_wrong_and_are_named(cli):
    cases(cli, "easy", "fail", "pause", "easy")
    result = cli("eval", "graphs.py:linear", "--cases", "cases.csv", code=0)
    assert "Exact match 0.500" in " ".join(result.out.split())
    failed, paused = result.out.splitlines()[-2:]
    assert failed.startswith("failed line 3") and failed.endswith("ValueError: no good")
    assert paused.startswith("paused line 4")
    assert "sure?" in cli("show", paused.split()[-1].rstrip(")"), code=0).out
    assert "Only 4 cases" in result.err


def test_a_graph_keeps_its_own_budget_and_finishing_no_case_is_a_failure(cli):
    cases(cli, "hard")
    report = evaluate(cli, "thrifty", "--thread", "t", code=1)
    assert cli("resume", "t", "--json", code=1).json["rows"] == report["rows"]
    assert report["target"]["failed"] == ["line 2"]
    assert "BudgetExceededError" in report["rows"][0]["error"]


def test_branches_that_meet_are_not_a_cycle_and_a_limit_draws_the_same_cases(cli):
    cases(cli, *range(30))
    first, second = (evaluate(cli, "diamond", "--limit", 5) for _ in range(2))
    assert (first["cases"], first["target"]["cycled"]) == (5, 0)
    assert [row["name"] for row in first["rows"]] == [row["name"] for row in second["rows"]]


def test_a_model_that_the_graph_never_calls_is_pointed_out(cli):
    cases(cli, "a")
    with Provider() as provider:
        report = evaluate(cli, "diamond", "--model", "openai:test", "--base-url", provider.url)
    assert "reported no model call" in report["warnings"][-1]


def test_squad_paragraphs_become_the_folder(cli):
    def paragraph(context, *questions):
        return {"context": context, "qas": [{"question": q, "answers": [{"text": "x"}]} for q in questions]}

    paragraphs = [paragraph("bees sting", "bees"), paragraph("wasps sting", "wasps", "sting", "ants")]
    cli.write("cases.csv", json.dumps({"data": [{"paragraphs": paragraphs}]}))
    scores = evaluate(cli, "searching")["target"]
    assert (scores["recall_at_1"], scores["recall_at_5"]) == (0.5, 0.75)
    (folder,) = Path(cli.folder, ".retoma/eval-paragraphs").iterdir()
    assert evaluate(cli, "searching", "--folder", folder)["target"]["recall_at_5"] == 0.75


def test_calls_and_cost_come_from_the_journal_and_count_against_the_budget(cli):
    cases(cli, "a", "b", "c", "d")
    with Provider(Reply("Right.", input_tokens=1000, output_tokens=0)) as provider:
        model = ("--model", "openai:gpt-4o-mini", "--base-url", provider.url + "/v1")
        evaluate(cli, "chat", *model, "--thread", "t", "--max-model-calls", 1, code=1)
        assert len(provider.requests) == 2
        report = cli("resume", "t", "--max-model-calls", 9, "--json", code=0).json
    assert [request.body["messages"][0]["content"] for request in provider.requests] == list("abcd")
    figures = [report["target"][name] for name in ("exact_match", "model_calls", "tokens", "usd")]
    assert figures == pytest.approx([1, 1, 1000, 0.00015])
    assert (report["spent"]["model_calls"], report["spent"]["tokens"]) == (4, 4000)


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("question,answer\nq,\n", (), "cases.csv: line 2: "),
        ("prompt,answer\nq,a\n", (), "The cases give 'prompt'"),
        ("question,answer\nq,a\n", ("--folder", "gone"), "no folder 'gone'"),
        ("question,answer\nq,a\n", ("--against", "retoma.apps.ask:linear"), "with --folder"),
        ("question,answer\nq,a\n", ("--input", "[]"), "it is an object"),
    ],
)
def test_bad_usage_starts_nothing(cli, text, more, message):
    cli.write("cases.csv", text)
    assert message in cli(*COMPARE, *more, code=2).err
    assert not (cli.folder / ".retoma").exists()
