"""The tutor's follow-ups, algebra, examples and exercises."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from retoma.apps.tutor import _worker, build_graph
from retoma.apps.tutor._exercises import SKILLS
from retoma.apps.tutor._phrases import say as phrase
from retoma.store.memory import InMemoryStore

BENCH = Path(__file__).parents[2] / "bench" / "tutor"
TURNS = [
    line
    for file in sorted((BENCH / "first.txt", BENCH / "second.txt"))
    for line in file.read_text("utf-8").splitlines()[1:]
]


class Student:
    """Each turn gets a new graph, so only the store carries the conversation."""

    def __init__(self):
        self.store = InMemoryStore()

    def turn(self, message):
        return build_graph(store=self.store).invoke({"message": message, "material": str(BENCH / "material")})

    def __call__(self, *messages):
        for message in messages:
            reply = self.turn(message.replace("{answer}", self.exercise.get("answer", "")))["answer"]
        return reply

    @property
    def exercise(self):
        found = self.store.search(("tutor",), filter={"part": "exercise"})
        return found[0].value["value"] if found else {}

    def is_set(self, skill, problem, answer):
        self(f"give me an exercise on {skill}")
        (item,) = self.store.search(("tutor",), filter={"part": "exercise"})
        value = {**self.exercise, "problem": problem, "answer": answer}
        self.store.put(item.namespace, item.key, {"part": "exercise", "value": value})


@pytest.fixture
def say(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("RETOMA_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "tutor-cache"))
    return Student()


@pytest.mark.parametrize("line", TURNS)
def test_turns_as_students_type_them(say, line):
    messages, expected = line.split(" => ")
    assert re.search(expected, say(*messages.split(" >> ")), re.DOTALL)


@pytest.mark.parametrize(
    "message", ["bom dia", "que legal", "i have a test tomorrow", "valeuuu", "mds q sono", "hey whats up"]
)
def test_small_talk_is_not_searched(say, message):
    say("o que é osmose?")
    assert say.turn(message)["steps"] == []


@pytest.mark.parametrize("message", ["me dá a definição de osmose", "can you summarize friction", "osmose"])
def test_a_request_with_no_question_word_is_searched(say, message):
    assert say.turn(message)["sources"]


def test_follow_ups_build_on_each_other(say):
    messages = ("15% de 80", "e 20%?", "e de 200?", "mais 10", "e se for 20")
    assert [say.turn(message)["steps"][0]["output"] for message in messages] == ["12", "16", "40", "50", "60"]


@pytest.mark.parametrize(
    ("message", "result"),
    [
        ("x²+1=0", "there is no real solution"),
        ("3(x-1)=3x-3", "x can be any real number"),
        ("x^2/x=0", "there is no real solution"),
        ("0,5x + 1,5 = 4", "x = 5"),
        ("quanto é 10 - ? = 4", "y = 6"),
        ("o dobro de x mais 3 é igual a 11", "x = 4"),
        ("qual a raiz de 2x-8=0", "x = 4"),
        ("solve for y: 2y + x = 4", "y = 2 - x/2"),
        ("can u solve 4(x+1)=2x+10 w steps", "x = 3"),
        ("whats dy/dx if y=3x^2+5x", "6x + 5"),
        ("e^x = 1", "x = 0"),
        ("-2x + 3 > 7", "x < -2"),
        ("d/dx e^2x", "2e^(2x)"),
        ("differentiate t^3 with respect to t", "3t^2"),
        ("derivada de f(x) = x^2 em x=3", "6"),
        ("simplify ab + 2ab", "3a·b"),
        ("simplify sqrt(50)", "5√2 ≈ 7.07107"),
        ("integral de x^2 dx", "x^3/3 + C"),
        ("quanto é o seno de 30", "1/2"),
        ("log de 8 na base 2", "3"),
        ("17 é primo?", "sim"),
    ],
)
def test_algebra(say, message, result):
    assert [(step["tool"], step["output"]) for step in say.turn(message)["steps"]] == [("algebra", result)]


def test_an_equation_comes_with_its_steps_and_a_verdict(say):
    assert say("resolve 2x+3=11, x=5 ta certo?").splitlines() == [
        "Resolvendo 2x + 3 = 11",
        "  Deixe x sozinho de um lado: 2x = 8",
        "  Divida os dois lados por 2: x = 8/2",
        "Resposta: x = 4",
        "Então não é 5.",
    ]


def test_the_time_limit_ends_the_work_and_the_next_problem_is_solved(say, monkeypatch):
    say("2x = 4")
    worker = _worker._idle[-1]
    with monkeypatch.context() as patch:
        patch.setattr(_worker, "SECONDS", 0.2)
        assert "time limit" in say("solve x = 9^9^9")
    assert worker.poll() is not None
    assert say("2x = 6").endswith("x = 3")


def test_sympy_stays_out_of_the_tutors_process():
    program = """if True:
        import sys
        from retoma.apps.tutor import _worker, build_graph
        build_graph().invoke({"message": "2+2"})
        assert "sympy" not in sys.modules and not _worker._idle"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("skill", SKILLS)
def test_each_skill_has_an_exercise_a_hint_and_an_answer(say, skill):
    say(f"me passa um exercício de {phrase(skill, 'pt')}")
    assert say.exercise["skill"] == skill
    assert say("dica").startswith("Dica:")
    assert say("{answer}").startswith("Isso mesmo")


@pytest.mark.parametrize(
    ("skill", "problem", "answer", "replies"),
    [
        (
            "fractions",
            "1/2 + 1/4",
            "3/4",
            {"6/8": "right", "0,75": "right", "75%": "right", "2/6": "Not quite"},
        ),
        (
            "fractions",
            "1/2 + 1/6",
            "2/3",
            {"0.67": "right", "0.7": "Not quite", "i think 1/2+1/6": "finished"},
        ),
        (
            "equations",
            "solve 2x + 3 = 11",
            "x = 4",
            {"4!": "right", "x = 8/2": "right", "2x = 8": "finished"},
        ),
        (
            "quadratics",
            "solve x^2 - x - 6 = 0",
            "",
            {"3 and -2": "right", "x=3": "another", "3, 2": "Not quite"},
        ),
        (
            "derivatives",
            "derive x^2 + 4x",
            "2x + 4",
            {"2(2+x)": "right", "f'(x) = 4+2x": "right", "2x": "Not"},
        ),
        ("factoring", "factor x^2 - 1", "(x - 1)(x + 1)", {"(1+x)(x-1)": "right", "x^2-1": "finished"}),
    ],
)
def test_equivalent_answers_count_and_the_question_itself_does_not(say, skill, problem, answer, replies):
    for typed, expected in replies.items():
        say("forget everything")
        say.is_set(skill, problem, answer)
        assert re.search({"right": "right|certo"}.get(expected, expected), say(typed)), typed


def test_a_hint_comes_first_and_a_mistake_returns_until_it_is_mended(say):
    say("give me an exercise on equations")
    question, answer = say.exercise["question"], say.exercise["answer"]
    assert answer not in say("just show me the solution")
    assert answer in say("just show me the solution")
    say("what is inertia?")
    assert question in say("hello")
    assert question in say("give me an exercise")
    assert "off your list" in say(answer)
    assert question not in say("hello")
    say("give me an exercise", "999", "forget everything")
    assert say.store.search(("tutor",)) == []


def test_a_sum_or_a_question_is_not_taken_for_an_answer(say):
    say("quiz me on inertia")
    assert [say.turn(message)["steps"][0]["tool"] for message in ("2+2", "what is friction")] == [
        "calculator",
        "search",
    ]
    assert say("the answer is {answer}").startswith("That's right")


def test_an_example_is_of_the_topic_or_is_owned_to_be_missing(say):
    assert "cicatrização" in say("o que é mitose", "me dá um exemplo")
    assert "no example" in say("give me an example of friction")
    assert "worked example" in say("2x = 4", "give me an example")


def test_a_result_that_the_release_stored_is_gone_on_from(say):
    stored = {"fraction": "12", "exact": True, "working": ["15% = 0.15", "0.15 × 80 = 12"]}
    say.store.put(("tutor", "student"), "last_result", {"part": "last_result", "value": stored})
    assert "0.15 × 80" in say("how did you get that?")
    assert say("add 1") == "12 + 1 = 13"
