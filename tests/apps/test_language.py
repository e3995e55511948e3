import pytest

from retoma.apps._documents.language import detect_language, sentences, stems


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. Lee paid $3.50, e.g. for tea.", "Was it good?", "Yes!"],
        ["J. R. Tolkien never saw the U.S. Army.", "He said “no.”", "1949 came."],
        ["A Sra. Lima citou o art. 5 na pág. 12.", "É verdade…", "“Ótimo”, disse ele."],
        ["It holds pens, ink, etc. and paper.", "Open config.py in an editor.", "pytest runs it."],
        ["It was cited.[3]", "No full stop here"],
    ],
)
def test_sentences_end_only_where_they_end(expected):
    assert sentences(" ".join(expected)) == expected


@pytest.mark.parametrize(
    ("text", "language"),
    [("What is a São Paulo bus?", "en"), ("O que é a derivada?", "pt"), ("Fração", "pt"), ("42", "en")],
)
def test_language(text, language):
    assert detect_language(text) == language


def test_forms_of_a_word_share_a_stem_and_stop_words_have_none():
    assert stems("The bees were Running", "en") == stems("bee runs", "en") == ["bee", "run"]
    assert stems("As crianças não estudaram", "pt") == stems("criança estuda", "pt") == ["crianc", "estud"]
