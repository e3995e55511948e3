import shutil
import signal
import threading
from pathlib import Path

import pytest
from support import warm
from support.cli import Cli
from support.provider import API_KEY, Provider, Reply

SAMPLES = Path(__file__).parent / "samples"
WAX, QUOTED = "What seals ripe honey?", "Ripe honey is sealed in the comb under a cap of wax. [1]"


@pytest.fixture
def cli(tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "in")
    keys = {"OPENAI_API_KEY": API_KEY, "ANTHROPIC_API_KEY": API_KEY}
    with Cli(tmp_path, warm.OPENAI, RETOMA_CACHE_DIR=str(tmp_path / "cache"), **keys) as cli:
        yield cli


def test_offline_it_says_so_and_names_what_it_skipped(cli):
    cli.write("in/blank.md", "")
    result = cli("ask", "in", f"- {WAX}", code=0)  # a question, though it starts as an option does
    assert result.out == f"{QUOTED}\n\n[1] bees.md, line 14\n"
    assert "Offline" in result.err and "skipped blank.md: empty" in result.err


def test_no_answer_is_said_in_the_questions_language_and_is_null_in_json(cli):
    question = "Qual é o preço da lama na Mongólia?"
    assert cli("ask", "in", question, code=0).out.startswith("Nenhuma resposta")
    document = cli("ask", "in", question, "--json", code=0).json
    assert (document["answer"], document["model_calls"]) == (None, 0)
    assert document["sources"][0]["path"] == "mangue.txt" and "lama" in document["sources"][0]["text"]


def test_a_review_is_answered_from_another_process_and_the_conversation_goes_on(cli):
    paused = cli("ask", "in", WAX, "--review", "--thread", "t", code=3)
    assert QUOTED in paused.out
    assert "unfinished" in cli("ask", "in", "Who paints?", "--thread", "t", code=2).err
    edited = cli(*paused.hint[:-1], '{"edit": "Beeswax [1]."}', code=0)
    assert edited.out == "Beeswax [1].\n\n[1] bees.md, line 10\n"
    assert "enzymes" in cli("ask", "in", "And the sugar?", "--thread", "t", "--json", code=0).json["answer"]


def test_a_spent_budget_hands_over_a_draft(cli):
    with Provider(Reply("Wax.")) as provider:
        model = ("--model", "anthropic:m", "--base-url", provider.url, "--max-model-calls", 2)
        paused = cli("ask", "in", WAX, *model, "--thread", "t", "--json", code=3).json
    assert (paused["outcome"], paused["model_calls"], len(provider.requests)) == ("draft", 2, 2)
    approved = cli("resume", "t", "--answer", '"approve"', "--json", code=0).json
    assert (approved["answer"], approved["sources"]) == (QUOTED, paused["sources"])


def test_a_killed_run_resumes_with_its_model_and_repeats_no_finished_request(cli):
    with Provider(Reply("ripe honey"), Reply(hold=threading.Event()), Reply("Wax [1].")) as provider:
        model = ("--model", "openai:m", "--base-url", f"{provider.url}/v1")
        process = cli.start("ask", "in", "What closes matured syrup?", *model, "--thread", "t")
        provider.wait_for(2)
        process.signal(signal.SIGKILL)
        document = cli("resume", "t", "--json", code=0).json
    _, in_doubt, again = provider.requests
    assert (document["answer"], again.body) == ("Wax [1].", in_doubt.body)
    assert not any(API_KEY.encode() in path.read_bytes() for path in (cli.folder / ".retoma").glob("*.db*"))


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (("gone", WAX), "no folder 'gone'"),
        (("in", " "), "empty"),
        (("in", WAX, "--model", "gpt"), "openai:NAME"),
    ],
)
def test_bad_usage_changes_nothing(cli, args, said):
    assert said in cli("ask", *args, code=2).err
    assert [path.name for path in cli.folder.iterdir()] == ["in"]
