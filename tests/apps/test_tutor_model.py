"""The tutor under a model, through the real SDKs and a scripted server."""

import json

import pytest
from support.provider import Provider, Reply, ToolCall

from retoma.apps.tutor import build_graph
from retoma.models import load_model


@pytest.fixture(params=["openai", "anthropic"])
def tutor(request, tmp_path, monkeypatch):
    monkeypatch.setenv("RETOMA_CACHE_DIR", str(tmp_path / "cache"))
    (notes := tmp_path / "notes.txt").write_text("The derivative is the rate of change of a function.")

    def connect(provider):
        model = load_model(f"{request.param}:test", base_url=provider.url + "/v1", api_key="k", max_tokens=64)
        graph = build_graph(model)
        return lambda message: graph.invoke({"message": message, "material": str(notes)})

    return connect


def calling(tool, **args):
    return Reply(tool_calls=[ToolCall(tool, args)])


def sent(request):
    return json.dumps(request.body, ensure_ascii=False)


def test_results_go_back_to_the_model(tutor):
    script = calling("calculator", expression="1.125*8"), calling("calculator", expression="ans+2")
    with Provider(*script, Reply("Ele gasta 11 reais.")) as provider:
        result = tutor(provider)("João compra 8 balas a 1,125 e um doce de 2. Quanto gasta?")
    assert [step["output"] for step in result["steps"]] == ["9", "11"]
    assert (result["answer"], result["controller"]) == ("Ele gasta 11 reais.", "model")
    assert "Portuguese" in sent(provider.requests[0])
    assert '"11"' in sent(provider.requests[2])


def test_citations_are_checked(tutor):
    with Provider(calling("search", query="derivative"), Reply("A rate [1], or a slope [7].")) as provider:
        result = tutor(provider)("what is a derivative?")
    assert result["answer"] == "A rate [1], or a slope.\nSources:\n[1] notes.txt, line 1"
    assert "rate of change" in sent(provider.requests[1])


def test_bad_calls_are_refused_and_the_model_is_told(tutor):
    bad = [ToolCall("shell", {"line": "x"}), ToolCall("say", {"a": "b"}), ToolCall("calculator")]
    with Provider(Reply(tool_calls=[*bad, ToolCall("forget", {"part": "all"})]), Reply("Hi.")) as provider:
        result = tutor(provider)("hello")
    assert [(step["output"], bool(step["error"])) for step in result["steps"]] == [(None, True)] * 4
    assert "did not ask" in sent(provider.requests[1])


def test_a_number_from_the_models_head_is_not_trusted(tutor):
    with Provider(Reply("It is 20.")) as provider:
        say = tutor(provider)
        assert say("what is 28*3/4?")["answer"] == "28 × 3/4 = 21"
        assert "model's own" in say("Tom has 3 bags of 7 pears. How many pears?")["answer"]
    with Provider(calling("calculator", expression="28*3/4"), Reply("It is 20.")) as provider:
        assert tutor(provider)("what is 28*3/4?")["answer"].endswith("28 × 3/4 = 21")


def test_a_chain_that_the_model_finishes_in_its_head_is_done_again_from_its_start(tutor):
    script = Reply("4"), calling("calculator", expression="ans*3"), Reply("12, and with 10 more that is 23.")
    with Provider(*script) as provider:
        say = tutor(provider)
        say("what is 2+2?")
        assert say("multiply it by 3 and then add 10")["answer"] == "4 × 3 = 12\n12 + 10 = 22"


def test_a_number_that_the_model_copies_is_read_as_the_student_wrote_it(tutor):
    with Provider(calling("calculator", expression="1.200*3"), Reply("São 3600.")) as provider:
        result = tutor(provider)("Paguei 3 parcelas de 1.200 reais. Quanto gastei?")
    assert [step["output"] for step in result["steps"]] == ["3600"]


def test_reasoning_is_left_out_and_a_cut_reply_says_so(tutor):
    with Provider(Reply("<think>Greet.</think>Hello, how", stop_reason="max_tokens")) as provider:
        reply, note = tutor(provider)("hello")["answer"].splitlines()
    assert reply == "Hello, how"
    assert "cut short" in note


def test_a_model_that_never_answers_is_stopped(tutor):
    with Provider(calling("calculator", expression="2+2")) as provider:
        result = tutor(provider)("what is 2+2?")
    assert len(provider.requests) == 6
    assert "did not reach an answer" in result["answer"]
    assert result["answer"].count("2 + 2 = 4") == 1


def test_memory_reaches_the_model_and_is_erased_without_it(tutor):
    with Provider(Reply("Welcome.")) as provider:
        say = tutor(provider)
        for message in ("my name is Ana", "hello", "forget everything", "hello"):
            say(message)
    _, before, after = map(sent, provider.requests)
    assert "Name: Ana" in before
    assert "Welcome." in before
    assert "Ana" not in after


def test_algebra_from_the_models_head_is_replaced_and_its_own_call_shows_the_steps(tutor):
    with Provider(Reply("x = 5")) as provider:
        assert tutor(provider)("solve 2x + 3 = 11")["answer"].endswith("x = 8/2\nAnswer: x = 4")
    with Provider(calling("algebra", problem="2x+3=11"), Reply("So x is 4.")) as provider:
        assert tutor(provider)("solve 2x + 3 = 11")["answer"].startswith("So x is 4.\nSolving 2x + 3 = 11")


def test_a_model_may_not_search_for_small_talk(tutor):
    with Provider(calling("search", query="thanks"), Reply("Bye!")) as provider:
        result = tutor(provider)("thx, bye")
    assert (result["answer"], result["sources"]) == ("Bye!", [])


def test_marking_needs_no_model_but_the_model_learns_of_it(tutor):
    with Provider(Reply("Hello.")) as provider:
        say = tutor(provider)
        say("give me an exercise on fractions")
        assert say("99")["answer"].startswith("Not quite. Hint:")
        say("hello")
    (request,) = provider.requests
    assert "To review" in sent(request)
    assert "Not quite" in sent(request)
