import os
import re
import signal
import threading
from collections import Counter

import pytest
from support import warm
from support.cli import Cli
from support.provider import API_KEY, Failure, Provider, Reply

from retoma.apps.summarize import build_graph

MODELS = {"openai": "openai:gpt-4o-mini", "anthropic": "anthropic:claude-haiku-4-5"}
SHORT = "Bees make honey from nectar.\n\nThe queen lays all the eggs.\n"
LONG = "".join(f"Hive {n} holds {n % 97} combs of honey, and the keeper checks it.\n\n" for n in range(400))


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def cli(tmp_path):
    with Cli(tmp_path, warm.OPENAI, OPENAI_API_KEY=API_KEY, ANTHROPIC_API_KEY=API_KEY) as cli:
        yield cli


@pytest.fixture
def summarise(tmp_path):
    def summarise(provider, text):
        (tmp_path / "a.txt").write_text(text, encoding="utf-8")
        request = {"paths": [str(tmp_path)], "model": MODELS["openai"], "base_url": provider.url + "/v1"}
        return build_graph().invoke(request)

    return summarise


def sent(request):
    return request.body["messages"][-1]["content"]


def last_point(request):
    """A model that finds the last thing that it is shown the most important."""
    return Reply(f"It is about hives.\n- {sent(request).splitlines()[-1]}")


def options(provider, api="openai"):
    return "--model", MODELS[api], "--base-url", provider.url + "/v1", "--thread", "t"


@pytest.mark.parametrize("api", MODELS)
def test_a_kill_inside_a_long_document_repeats_no_finished_request(cli, api):
    cli.write("in/long.txt", LONG)
    held = Reply(hold=threading.Event())
    with Provider(last_point, last_point, held, last_point) as provider:
        process = cli.start("summarize", "in", *options(provider, api))
        provider.wait_for(3)
        assert process.signal(signal.SIGKILL).code == -signal.SIGKILL
        result = cli("resume", "t", code=0)
    assert [text for text, n in Counter(map(sent, provider.requests)).items() if n > 1] == [
        sent(provider.requests[2])
    ]
    assert f"written by the model {MODELS[api]}" in result.out
    assert "1. Hive 399 holds 11 combs of honey, and the keeper checks it. (line 799)" in result.out
    assert API_KEY in str(provider.requests[-1].headers)
    assert not any(API_KEY.encode() in file.read_bytes() for file in (cli.folder / ".retoma").iterdir())


def test_a_kill_between_files_is_finished_by_the_same_command(cli):
    for name in ("ants", "bees", "wasps"):
        cli.write(f"in/{name}.txt", f"All about {name}.")
    release = threading.Event()
    with Provider(lambda r: Reply("Done.", hold=release if "wasps" in sent(r) else None)) as provider:
        process = cli.start("summarize", "in", *options(provider))
        process.wait_for("[2/3]")
        provider.wait_for(3)
        process.signal(signal.SIGKILL)
        release.set()
        assert "unfinished" in cli("summarize", "in", "--thread", "t", code=2).err
        result = cli("summarize", "in", *options(provider), "--json", code=0).json
    assert Counter(sent(r).split()[2] for r in provider.requests) == {"ants.": 1, "bees.": 1, "wasps.": 2}
    assert (result["method"], len(result["documents"])) == (MODELS["openai"], 3)
    offline = cli("summarize", "in", "--thread", "t", code=0).out  # another method's summaries are not reused
    assert "All about ants." in offline and "Done." not in offline


def test_a_budget_stops_it_and_a_larger_one_goes_on_from_there(cli):
    cli.write("long.txt", LONG)
    with Provider(last_point) as provider:
        cli("summarize", "long.txt", *options(provider), "--max-model-calls", 2, code=1)
        assert len(provider.requests) == 2
        spent = cli("resume", "t", "--max-model-calls", 50, "--json", code=0).json["spent"]
    assert spent["model_calls"] == len(provider.requests) == len(set(map(sent, provider.requests)))
    assert spent["usd"] > 0


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        (["--model", "llama3"], "openai:NAME"),
        (["--model", "openai:x"], "OPENAI_API_KEY"),
        (["--base-url", "{url}"], "needs --model"),
        (["--model", "openai:x", "--base-url", "{url}/v1?key=secret"], "cannot hold a password"),
    ],
)
def test_a_model_that_cannot_be_used_starts_no_thread(cli, given, advice):
    cli.write("a.txt", SHORT)
    with Provider() as provider:
        given = [word.format(url=provider.url) for word in given]
        assert advice in cli("summarize", "a.txt", *given, code=2, env={"OPENAI_API_KEY": ""}).err
    assert not provider.requests
    assert not (cli.folder / ".retoma").exists()


def test_every_part_is_read_and_wordy_notes_still_reduce_to_one_summary(summarise):
    def wordy(request):
        return Reply("word " * 900 + "".join(f"\n- Point {n} {'word ' * 200}" for n in range(9)))

    with Provider(wordy) as provider:
        (document,) = summarise(provider, LONG + "unbroken " * 2000)["documents"]
    texts = list(map(sent, provider.requests))
    assert re.findall(r"Hive (\d+)", " ".join(texts)) == list(map(str, range(400)))
    assert " ".join(texts).count("unbroken") == 2000
    assert max(map(len, texts)) < 6100
    assert sum("Point 0" in text for text in texts) > 1
    assert len(document["key_points"]) == 5


@pytest.mark.parametrize(
    ("reply", "summary", "points"),
    [
        ("On bees.\n- Eggs. [line 1]\n- Honey. [line 3]", "On bees.", [("Eggs.", 1), ("Honey.", 3)]),
        ("On bees.\n- A queen lays eggs. [line 99]", "On bees.", [("A queen lays eggs.", 3)]),
        ("<think>- Hm.</think>**Resumo:** Sim.\n\n## Pontos\n1. Ovos (linha 3).", "Sim.", [("Ovos.", 3)]),
        ("Honey is made. Eggs too.", "Honey is made. Eggs too.", [("Honey is made.", 1), ("Eggs too.", 3)]),
        ("Here it is:\n* The queen.", "The queen.", [("The queen.", 3)]),
    ],
)
def test_replies_of_any_shape_cite_only_places_that_were_shown(summarise, reply, summary, points):
    with Provider(Reply(reply)) as provider:
        (document,) = summarise(provider, SHORT)["documents"]
    assert document["summary"] == summary
    assert document["key_points"] == [{"text": text, "place": f"line {n}"} for text, n in points]


def test_a_portuguese_document_is_asked_for_in_portuguese_and_a_cut_reply_shows_it(summarise):
    overloaded = Failure(429, headers={"retry-after-ms": 1})
    with Provider(overloaded, Reply("As abelhas fazem", stop_reason="length")) as provider:
        (document,) = summarise(provider, "As abelhas fazem o mel com o néctar das flores.")["documents"]
    assert "Write in Portuguese" in provider.requests[1].body["messages"][0]["content"]
    assert document["summary"] == "As abelhas fazem…"


def test_an_empty_reply_skips_the_file_by_name(summarise):
    with Provider(Reply(" ")) as provider:
        (skipped,) = summarise(provider, SHORT)["skipped"]
    assert skipped["reason"] == "no summary: the model's reply was empty"
