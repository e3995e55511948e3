"""The tutor's graph under its rules: plans, search, memory and language."""

import random

import pytest

from retoma.apps.tutor import build_graph
from retoma.checkpoint.memory import InMemorySaver
from retoma.store.memory import InMemoryStore

MATERIAL = {
    "calculo.md": "# Derivada\n\nA derivada mede a taxa de variação. Ela é a inclinação da reta tangente.\n",
    "historia.txt": "A Segunda Guerra Mundial durou de 1939 a 1945.\n",
    "biology.txt": "Photosynthesis is how plants turn light into sugar. It happens in the leaves.\n",
}


@pytest.fixture
def say(tmp_path, monkeypatch):
    monkeypatch.setenv("RETOMA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "material").mkdir()
    for name, text in MATERIAL.items():
        (tmp_path / "material" / name).write_text(text, encoding="utf-8")
    graph = build_graph()
    return lambda message, **more: graph.invoke(
        {"message": message, "material": str(tmp_path / "material"), **more}
    )


def tools(result):
    return [step["tool"] for step in result["steps"]]


def numbers(result):
    return [step["output"] for step in result["steps"] if step["tool"] == "calculator"]


def test_the_graph_cycles_once_for_each_call():
    chunks = build_graph().stream({"message": "2+2 and then add 1"}, stream_mode="updates")
    cycle = ["decide", "validate", "execute"]
    assert [node for chunk in chunks for node in chunk] == ["plan", *cycle, *cycle, "decide", "answer"]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("quanto é 28*3/4 e depois some 10", ["21", "31"]),
        ("divide 10 by 4 then add 1, then multiply by 2", ["2.5", "3.5", "7"]),
        ("1/3 e depois multiplique por 3", ["0.333333333333333", "1"]),
        ("hey, can you tell me what 12*12 is?", ["144"]),
        ("oi prof, qto é 7x8 por favor??", ["56"]),
        ("2+2 é quanto?", ["4"]),
        ("20 é quantos por cento de 80?", ["25"]),
        ("2+2 e 3+3", ["4", "6"]),
        ("2+2\n3+3", ["4", "6"]),
        ("quanto é 1939-1945", ["-6"]),
        ("2010-2007", ["3"]),
        ("1000/25", ["40"]),
        ("pegue 10, some 5 e divida por 3", ["10", "15", "5"]),
        ("qnt q eh 45+37", ["82"]),
        ("7 vezes 8 é 54?", ["56"]),
        ("12*12=144 tá certo?", ["144"]),
        ("média de 6, 7 e 8", ["7"]),
        ("questão 3) 12+7", ["19"]),
        ("a) 2+3 b) 4*5", ["5", "20"]),
        ("aumente 10% em 200", ["220"]),
        ("15% de 80 e 20%?", ["12", "16"]),
        ("quanto é um quarto de 80", ["20"]),
        ("uma blusa de 80 com 25% de desconto, quanto eu economizo?", ["20"]),
        ("preciso saber qnt da 3/8 + 1/4 pro dever de casa", ["0.625"]),
        ("50, some 10", ["50", "60"]),
        ("10+5\n+3*2\nx2", ["15", "21", "42"]),
    ],
)
def test_calculations(say, message, expected):
    result = say(message)
    assert numbers(result) == expected
    assert tools(result) == ["calculator"] * len(expected)


@pytest.mark.parametrize(
    "message",
    [
        "O que aconteceu em 1939-1945?",
        "1939–45",
        "7/9/1822",
        "2020-03-11",
        "10:30",
        "explique 1939-1945",
        "quantos morreram entre 1939 e 1945?",
        "o que é raiz quadrada?",
        "what is a quarter?",
        "intro to photosynthesis",
        "o que aconteceu depois da guerra?",
        "o que significa E=mc²?",
        'NEAR("a" OR *) -- guerra',
    ],
)
def test_searches(say, message):
    say("2+2")
    assert tools(say(message)) == ["search"]


@pytest.mark.parametrize(
    "message",
    [
        "qual a derivada de sec x?",
        "com 20% de desconto paguei 80, qual era o preço?",
        "solve __import__('os').getcwd() = x",
        "João tem 3 maçãs e ganha 2. Quantas tem agora?",
        "quanto é 2+2 em binário",
        "quanto é 10:30 - 9:15",
        "we split a 20% tip on a $50 bill, how much did I pay?",
        "Ann has practice 3 days a week for 2 hours. How many hours is that?",
        "The price was $40 and rose by 80%, then fell by 50%. What is the price?",
        "quanto é 5 m + 3 cm",
        "quanto é 0,333... x 3",
        "tire 1/3 de 90",
        "quanto é 2+2 \udcd7 3",
        "resolva 2x2 + 3 = 11",
    ],
)
def test_problems_beyond_the_rules_get_no_number(say, message):
    result = say(message)
    assert result["steps"] == []
    assert "--model" in result["answer"]


@pytest.mark.parametrize("first", ["quanto é 1/0", "quando acabou a guerra", "resolva 2x=4"])
def test_a_broken_chain_does_not_fall_back_on_an_older_result(say, first):
    say("2+2")
    result = say(f"{first} e depois some 10")
    assert not any(numbers(result))
    assert "passo anterior" in result["answer"]


def test_a_search_and_a_calculation_in_one_turn(say):
    result = say("o que é a derivada e quanto é 2^10?")
    assert tools(result) == ["search", "calculator"]
    assert "“A derivada mede a taxa de variação.” (calculo.md, linha 3)\n2^10 = 1024" in result["answer"]
    assert [source["path"] for source in result["sources"]] == ["calculo.md"]


def test_a_search_says_when_it_has_nothing(say):
    assert "found nothing" in say("who was Napoleon?")["answer"]
    assert "--material" in say("who was Napoleon?", material=None)["answer"]


@pytest.mark.parametrize(
    ("message", "paths"),
    [
        ("oq eh derivada", ["calculo.md"]),
        ("o que é a derivda", ["calculo.md"]),
        ("qual a diferença entre derivada e guerra", ["calculo.md", "historia.txt"]),
        ("qual a diferença entre derivada e fotografia", []),
    ],
)
def test_a_loosely_typed_question_finds_its_subjects(say, message, paths):
    result = say(message)
    assert [source["path"] for source in result["sources"]] == paths
    assert paths or result["answer"].endswith("Ele menciona: derivada.")


def test_doubt_after_a_calculation_gets_its_steps_and_blames_no_topic(say):
    say("o que é a derivada?")
    say("3/4 + 1/2")
    assert say("n entendi")["answer"] == "Passo a passo:\n  3/4 + 1/2 = 3/4 + 2/4\n  (3/4) + (1/2) = 5/4"
    assert "Dificuldades" not in say("mostre minha memória")["answer"]
    say("o que é a derivada?")
    assert tools(say("não entendi")) == ["remember", "search"]


def test_follow_ups_use_the_last_topic_and_result(say):
    assert "leaves" not in say("what is photosynthesis?")["answer"]
    assert "leaves" in say("where does it happen?")["answer"]
    say("1/3")
    assert say("e depois multiplique por 3")["steps"] == [
        {"tool": "calculator", "input": "(1/3) × 3", "output": "1", "error": None}
    ]


def test_memory_shapes_replies_for_one_student_only(say):
    say("meu nome é Ana e tenho dificuldade com derivadas. Acho frações difíceis", student="Ana S.")
    assert say("oi", student="ana s.")["answer"].startswith(
        "Olá, Ana! Você me contou que tem dificuldade com"
    )
    assert "reta tangente" in say("o que é a derivada?", student="Ana S.")["answer"]
    assert "passo a passo" in say("1/3 + 1/6", student="Ana S.")["answer"]
    assert "reta tangente" not in say("o que é a derivada?", student="Bia")["answer"]
    say("já entendi fração", student="Ana S.")
    assert say("1/3 + 1/6", student="Ana S.")["answer"] == "1/3 + 1/6 = 1/2 = 0,5"


def test_memory_is_shown_and_erased():
    store = InMemoryStore()
    graph = build_graph(store=store)

    def say(message):
        return graph.invoke({"message": message})["answer"]

    say("Hi, I'm Bob. I struggle with fractions. What is 6*7?")
    say("don't forget everything")
    assert say("what do you know about me?").endswith("Bob\n- Difficulties: fractions\n- Last result: 42")
    say("forget my name")
    assert say("show my memory").endswith("you:\n- Difficulties: fractions\n- Last result: 42")
    say("please forget everything about me")
    assert store.search(("tutor",)) == []


def test_the_language_is_that_of_the_message_or_else_the_last_one(say):
    assert say("7/2")["answer"] == "7/2 = 3.5"
    assert say("quanto e 7/2")["answer"] == say("7/2")["answer"] == "7/2 = 3,5"
    assert say("what is 7/2")["answer"] == say("7/2")["answer"] == "7/2 = 3.5"


def test_a_step_that_is_cut_off_after_storing_its_result_does_not_add_twice():
    class Failing(InMemoryStore):
        armed = False

        def put(self, *args, **kwargs):
            super().put(*args, **kwargs)
            if self.armed:
                self.armed = False
                raise OSError("cut off")

    store = Failing()
    graph, config = build_graph(checkpointer=InMemorySaver(), store=store), {"thread_id": "t"}
    graph.invoke({"message": "20+1"}, config)
    store.armed = True
    with pytest.raises(OSError, match="cut off"):
        graph.invoke({"message": "add 10"}, config)
    assert numbers(graph.invoke(None, config)) == ["31"]


def test_a_long_plan_says_where_it_stopped(say):
    result = say("1+1" + " then add 1" * 30)
    assert len(result["steps"]) == 20
    assert "stopped after 20 steps" in result["answer"]


def test_any_jumble_gets_a_reply(say):
    chance = random.Random(0)
    pieces = (
        "o que é|quanto é|e depois|some|2|1.000|%|de|raiz|meu nome é|não entendi|?|,|{}|\n|İ|\udc80|(|isso"
    )
    for _ in range(300):
        assert say(" ".join(chance.choices(pieces.split("|"), k=chance.randint(1, 6))))["answer"]
