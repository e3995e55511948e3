"""What an offline answer holds: the block with the fact in it, about the subject that was asked."""

import pytest

from retoma.apps.ask import cyclic

FILLER = "\n\nA cantina abre cedo.\n\nOs armários ficam no corredor.\n\nO portão fecha à noite.\n"
PRICES = "# Prices\n\n| Fruit | Price |\n|---|---|\n| Apple | 3 |\n| Mango | 7 |\n"


@pytest.fixture
def ask(tmp_path, monkeypatch):
    monkeypatch.setenv("RETOMA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "in").mkdir()

    def ask(question, *texts, suffix="md"):
        for number, text in enumerate(texts):
            (tmp_path / "in" / f"{number}.{suffix}").write_text(text, encoding="utf-8")
        return cyclic().invoke({"question": question, "folder": str(tmp_path / "in")})

    return ask


@pytest.mark.parametrize(
    ("text", "question", "answer"),
    [
        (
            "# Avisos\n\nPara a prova, traga:\n\n- calculadora\n- régua\n",
            "o que trazer para a prova?",
            "Para a prova, traga:\n- calculadora\n- régua\n[1]",
        ),
        (
            "To reset the router:\n\n1. Unplug the router.\n2. Wait.\n",
            "how do I reset the router?",
            "To reset the router:\n1. Unplug the router.\n2. Wait.\n[1]",
        ),
        ("# Ingredients\n\n- flour\n- eggs\n", "What are the ingredients?", "- flour\n- eggs\n[1]"),
        ("# Sorting\n\n```\nsorted([3])\n```\n", "how does sorting work?", "```\nsorted([3])\n```\n[1]"),
        (
            "Start the server with this command.\n\n```\nserve --now\n```\n",
            "What starts the server?",
            "Start the server with this command.\n```\nserve --now\n```\n[1]",
        ),
        (PRICES, "What is the price of a mango?", "Fruit | Price\nMango | 7\n[1]"),
        (
            "- Art: June\n- Law: May\n- Music: June\n- Drama: June\n",
            "what is in June?",
            "- Art: June\n- Music: June\n- Drama: June\n[1]",
        ),
        (PRICES, "What are the prices?", "Fruit | Price\nApple | 3\nMango | 7\n[1]"),
        (
            "The circle's area is:\n\n$$A = r^2 k$$\n",
            "What is the area of a circle?",
            "The circle's area is:\nA = r^2 k\n[1]",
        ),
        (
            "Can I park here?\n\nOnly on Sundays.\n\nIs there a lift?\n\nNo.\n",
            "can I park here?",
            "Only on Sundays. [1]",
        ),
        (
            "# Capítulo 4: Osmose\n\nO tema mais cobrado é osmose. A osmose é a passagem de água.\n",
            "o que é osmose?",
            "A osmose é a passagem de água. [1]",
        ),
        ("# Capítulo 4: Osmose\n\nA água passa.\n", "o que é osmose?", "A água passa. [1]"),
        ("# Light\n\n## Overview\n\nIt is a wave.\n", "what is light?", "It is a wave. [1]"),
        ("# Installation\n\nRun the setup.\n", "install", "Run the setup. [1]"),
        ("Mount a StaticFiles app.", "static files", "Mount a StaticFiles app. [1]"),
        ("Recursão é chamar a si mesma." + FILLER, "oq eh recursao", "Recursão é chamar a si mesma. [1]"),
    ],
)
def test_the_answer_is_the_block_that_holds_it(ask, text, question, answer):
    assert ask(question, text)["answer"] == answer


def test_a_row_far_down_a_table_has_its_header_and_its_own_line(ask):
    result = ask(
        "price of part417?", "Part,Price\n" + "".join(f"part{n},{n}.5\n" for n in range(900)), suffix="csv"
    )
    assert result["answer"] == "Part | Price\npart417 | 417.5\n[1]"
    assert result["citations"][0]["place"] == "line 419"
    assert result["sources"][0]["text"].startswith("Part | Price\n")


@pytest.mark.parametrize("block", ["- thing number {n}\n", "    run(step={n})\n"])
def test_a_block_that_is_too_long_says_that_it_was_cut(ask, block):
    text = "Pack these for the trip:\n\n" + "".join(block.format(n=n) for n in range(300))
    answer = ask("What do I pack for the trip?", text)["answer"]
    assert answer.startswith("Pack these for the trip:\n")
    assert "\n…\n" in answer and len(answer) <= 900


@pytest.mark.parametrize(
    "other",
    [
        "Qual estrutura controla a troca de gases?\n",
        "# Estrutura que controla a troca de gases\n",
        "1. Qual estrutura controla a troca de gases? Justifique.\n2. Defina osmose.\n",
        "Explique qual estrutura controla a troca de gases.\n",
        "# Sumário\n\n- Uma estrutura vegetal que controla a troca de gases\n",
    ],
)
def test_neither_the_question_nor_a_title_is_an_answer(ask, other):
    question = "Qual estrutura controla a troca de gases?"
    assert ask(question, other)["outcome"] == "not_found"
    assert ask(question, other, "O estômato controla a troca de gases.")["answer"].startswith("O estômato")


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("A prova de Física é no dia 3 de maio." + FILLER, "que dia é a prova de Química?"),
        ("A prova de física é no dia 3.\n\nA aula de química é na sala 2.", "que dia é a prova de química?"),
        ("The physics exam is held on 3 May.", "when is the chemistry exam held?"),
        ("A prova da turma A é no dia 3.\n\nA sala 2 tem 30 lugares.", "quantos lugares tem a sala 5?"),
        ("O projeto muda no decorrer do trabalho." + FILLER, "o que são decoradores?"),
        ("# Física\n\nA prova é no dia 3.\n\n# Química\n\nHá aulas.", "que dia é a prova de Química?"),
        ("O professor Carlos atende na sala 3.", "onde o professor marcos atende?"),
        (PRICES, "What is the price of a lemon?"),
        ("The organization meets weekly.", "what is an organ?"),
    ],
)
def test_there_is_no_answer_about_another_subject(ask, text, question):
    assert ask(question, text)["outcome"] == "not_found"


def test_of_two_subjects_only_the_one_asked_about_is_quoted(ask):
    text = "# Provas\n\nA prova de Física é no dia 3. A prova de Química é no dia 10."
    assert ask("que dia é a prova de Química?", text)["answer"] == "A prova de Química é no dia 10. [1]"


def test_notes_and_places_are_in_the_questions_language(ask):
    text = "A matrícula anual exige foto recente, histórico escolar e comprovante."
    result = ask("a matrícula anual exige foto recente e histórico escolar do aluno?", text)
    assert result["notes"][-1] == "O trecho citado não menciona: aluno."
    assert result["citations"][0]["place"] == result["sources"][0]["place"] == "linha 1"
    assert ask("foto recente")["citations"][0]["place"] == "linha 1"  # keywords take the folder's
    assert ask("what is the foto recente?")["citations"][0]["place"] == "line 1"
