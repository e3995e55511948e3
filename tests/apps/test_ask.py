import shutil
from pathlib import Path

import pytest
from support.driving import config
from support.provider import Failure, Provider, Reply

from retoma import Budget, Command
from retoma.apps.ask import cyclic, linear
from retoma.checkpoint.memory import InMemorySaver

SAMPLES = Path(__file__).parent / "samples"
WAX, QUOTED = "What seals ripe honey?", "Ripe honey is sealed in the comb under a cap of wax. [1]"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RETOMA_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    return shutil.copytree(SAMPLES, tmp_path / "in")


@pytest.fixture
def ask(folder):
    """Gives the result, and the requests that the model got."""

    def ask(question, *script, graph=None, api="openai", budget=None, **input):
        with Provider(*(Reply(item) if isinstance(item, str) else item for item in script)) as provider:
            result = (graph or cyclic(checkpointer=InMemorySaver())).invoke(
                {"question": question, "folder": folder, **input},
                config(),
                context={"model": f"{api}:m", "base_url": f"{provider.url}/v1"} if script else None,
                budget=budget,
            )
            return result, [str(request.body) for request in provider.requests]

    return ask


@pytest.mark.parametrize("build", [linear, cyclic])
def test_offline_it_quotes_and_cites(folder, drive, build):
    result = drive.invoke(build(), {"question": WAX, "folder": str(folder)})
    assert (result["answer"], result["model_calls"], result["model"]) == (QUOTED, 0, None)
    assert result["citations"] == [{"number": 1, "path": "bees.md", "place": "line 14"}]
    assert "cap of wax" in result["sources"][0]["text"]


def test_with_no_answer_the_sources_are_still_given(ask):
    result, _ = ask("Which garage sells bicycles?", review=True)
    assert (result["answer"], result["outcome"]) == (None, "not_found")
    assert [source["path"] for source in result["sources"]] == ["bees.md"]


def test_only_the_cycle_recovers_from_typing_slips(ask):
    assert ask("What do enzmyes splitt?", graph=linear())[0]["answer"] is None
    assert ask("What do enzmyes splitt?")[0]["answer"].startswith("House bees add enzymes")


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_strong_evidence_takes_one_call(ask, api):
    result, (request,) = ask(WAX, "<think>Is it [9]?</think>A cap of wax [1].", api=api)
    assert (result["answer"], result["model_calls"], result["notes"]) == ("A cap of wax [1].", 1, [])
    assert "[1] bees.md, line 10" in request


def test_weak_evidence_is_searched_for_again_in_other_words(ask):
    result, requests = ask("What stores CO2 for ages?", "lama guarda carbono", "A lama do manguezal [1].")
    assert result["queries"] == ["What stores CO2 for ages?", "lama guarda carbono"]
    assert (result["citations"][0]["path"], result["model_calls"]) == ("mangue.txt", 2)
    assert "Question: What stores CO2" in requests[1]


@pytest.mark.parametrize(("build", "calls"), [(linear, 0), (cyclic, 2)])
def test_no_evidence_means_no_generation(ask, build, calls):
    result, requests = ask("Who rules Mongolia?", "khan", "president", graph=build())
    assert (result["answer"], result["model_calls"], len(requests)) == (None, calls, calls)
    assert not any("Sources:" in request for request in requests)


def test_a_model_that_finds_no_answer_is_not_shown_the_same_sources_again(ask):
    result, requests = ask(WAX, "NO_ANSWER", "ripe honey sealed")
    assert (result["answer"], result["outcome"]) == (None, "not_found")
    assert sum("cap of wax" in request for request in requests) == 1
    assert "cap of wax" in result["sources"][0]["text"]


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        ("Wax [9].", "cited [9]"),
        ("Wax, `x[1]`.", "cites no source"),
        ("The city has many large shops and fine restaurants [1].", "nothing in common"),
    ],
)
def test_bad_citations_are_sent_back(ask, bad, told):
    result, requests = ask(WAX, bad, "Wax [1].")
    assert (result["answer"], result["outcome"]) == ("Wax [1].", "answered")
    assert told in requests[1]


def test_a_model_may_cite_in_its_own_style(ask):
    result, _ = ask(WAX, "Wax【1†L4】, a cap [Fonte 1], not `[^1]`.")
    assert (result["answer"], result["model_calls"]) == ("Wax [1], a cap [1], not `[^1]`.", 1)


def test_an_answer_that_strays_from_its_source_is_flagged(ask):
    result, _ = ask(WAX, Reply("Glue, since 1850 [1]", stop_reason="length"))
    figures, wording, cut = result["notes"]
    assert "1850" in figures and "no word" in wording and "cut short" in cut


def test_after_six_calls_the_best_draft_is_handed_over(ask):
    result, requests = ask(WAX, "Wax.", "Wax [1, 9].", "Glue [1, 8].")
    (question,) = result["__interrupt__"]
    assert (question.value["draft"], result["model_calls"], len(requests)) == ("Wax [1].", 6, 6)
    assert question.value["notes"][0] == (
        "The budget of model_calls=6 ran out. The model's citations did not check out."
    )


def test_retries_count_against_the_budget_and_the_quotation_is_the_last_resort(ask):
    busy = Failure(529, headers={"retry-after-ms": "1"})
    result, requests = ask(WAX, "Wax.", busy, budget=Budget(model_calls=2))
    assert (result["__interrupt__"][0].value["draft"], len(requests)) == (QUOTED, 2)
    assert result["notes"][0].startswith("The budget of model_calls=2 ran out.")


def test_with_review_off_and_no_limit_it_still_ends(ask):
    result, _ = ask(WAX, "Wax.", budget=Budget(), review=False)
    assert (result["answer"], result["outcome"], "__interrupt__" in result) == (QUOTED, "draft", False)


def test_sources_are_distinct_and_only_those_that_fit_can_be_cited(ask, folder):
    shutil.copy(folder / "bees.md", folder / "copy.md")
    result, requests = ask("honey", "Honey [2].", "Honey [1].", context_tokens=50)
    texts = [source["text"] for source in result["sources"]]
    assert len(set(texts)) == len(texts) > 1
    assert "[2] " not in requests[0]
    assert (result["answer"], result["model_calls"]) == ("Honey [1].", 2)


@pytest.mark.parametrize(
    ("decision", "outcome", "answer"),
    [("approve", "approved", QUOTED), ("Rejeitar", "rejected", None), ({"edit": "Wax."}, "edited", "Wax.")],
)
def test_a_review_needs_no_folder_and_outlasts_wrong_answers(ask, folder, saver, decision, outcome, answer):
    graph = cyclic(checkpointer=saver)
    ask(WAX, graph=graph, review=True)
    shutil.rmtree(folder)
    for wrong in ("maybe", {"edit": "Wax [9]."}, {"edit": " "}):
        assert "error" in graph.invoke(Command(resume=wrong), config())["__interrupt__"][0].value
    result = graph.invoke(Command(resume=decision), config())
    assert (result["outcome"], result["answer"]) == (outcome, answer)
    assert graph.get_state(config()).values["history"][-1]["answer"] == answer


def test_a_follow_up_leans_on_the_last_question(ask, folder):
    (folder / "a.txt").write_text("Ada Lovelace wrote a program. She died in 1852.")
    (folder / "c.txt").write_text("Marie Curie found radium and polonium. She died in 1934.")
    graph = cyclic(checkpointer=InMemorySaver())
    for question, year in (("What did Curie find?", 1934), ("Who wrote a program?", 1852)):
        ask(question, graph=graph)
        assert ask("When did she die?", graph=graph)[0]["answer"] == f"She died in {year}. [1]"
    assert "Q: Who wrote a program?" in ask(WAX, "Wax [1].", graph=graph)[1][0]


def test_a_resume_survives_a_cleared_cache(folder, tmp_path):
    graph = cyclic(checkpointer=InMemorySaver())
    graph.invoke({"question": WAX, "folder": str(folder)}, config(), interrupt_before=["draft"])
    assert "House bees" not in str(graph.get_state(config()).values)  # it holds references
    shutil.rmtree(tmp_path / "cache")
    assert graph.invoke(None, config())["answer"] == QUOTED


def test_a_url_with_a_secret_is_not_stored(folder):
    graph, context = cyclic(checkpointer=InMemorySaver()), {"model": "openai:m"}
    with Provider() as provider:
        context["base_url"] = provider.url.replace("//", "//me:hunter2@")
        graph.invoke(
            {"question": WAX, "folder": folder}, config(), context=context, interrupt_before=["draft"]
        )
        assert "hunter2" not in str(list(graph.get_state_history(config())))
        with pytest.raises(ValueError, match="was not stored"):
            graph.invoke(None, config())


@pytest.mark.parametrize("input", [{"question": " "}, {"folder": "/no/such"}, {"context_tokens": "many"}])
def test_bad_input_is_explained(folder, input):
    with pytest.raises(ValueError, match=r"needs a question|no folder|whole number"):
        cyclic().invoke({"question": WAX, "folder": str(folder), **input})
