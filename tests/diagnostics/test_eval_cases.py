import json
import unicodedata

import pytest

from retoma import decode_text
from retoma.apps._documents.cleaning import clean_block
from retoma.diagnostics._evaluation.cases import CaseError, read_cases
from retoma.diagnostics._evaluation.figures import interval
from retoma.diagnostics._evaluation.scoring import Source, score_answer, score_sources

CSV = 'question,answer,source\n"Onde, então?",Belém,pará.txt\nQuantos?,12,\n'
JSONL = (
    '{"question": "Onde, então?", "answer": "Belém", "source": "pará.txt"}\n'
    '{"question": "Quantos?", "answers": [12]}\n'
)
EXCEL = "Pergunta;Resposta esperada;Fonte\r\nOnde, então?;Belém;pará.txt\r\nQuantos?;12;\r\n"
SAVED = {
    "csv": CSV.encode(),
    "bom": CSV.encode("utf-8-sig"),
    "decomposed": unicodedata.normalize("NFD", CSV).encode(),
    "windows": EXCEL.encode("cp1252"),
    "unicode text": EXCEL.replace(";", "\t").encode("utf-16"),
    "sep line": f"sep=;\r\n{EXCEL}".encode(),
    "title and empty rows": f"Perguntas, turma 3;;\r\n;;\r\n{EXCEL};;\r\n\r\n".encode(),
    "empty first column": "".join(f";{line}" for line in EXCEL.splitlines(True)).encode(),
    "repeated header": CSV.replace("Quantos", "question,answer,source\nQuantos").encode(),
    "jsonl": JSONL.encode(),
    "utf-16 jsonl": JSONL.encode("utf-16"),
    "comments": f"# cases\n\n{JSONL}// end".encode(),
    "fenced": f"```json\n{JSONL}```\n".encode(),
    "array": json.dumps([*map(json.loads, JSONL.splitlines())], indent=2).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved_it_gives_the_same_cases(form):
    assert [
        (c["input"], c["answers"], c["sources"]) for c in read_cases(clean_block(decode_text(SAVED[form])))
    ] == [
        ({"question": "Onde, então?"}, ["Belém"], ["pará.txt"]),
        ({"question": "Quantos?"}, ["12"], []),
    ]


@pytest.mark.parametrize(
    ("text", "input", "answers"),
    [
        ("id,text,answer 1,answer 2\n7,hi,a|b,c", {"text": "hi"}, ["a|b", "c"]),
        ("pergunta;respostas\nq;a | b", {"question": "q"}, ["a", "b"]),
        ('{"input": {"n": 2}, "expected": 0}', {"n": 2}, ["0"]),
        ('{"question": "q", "answer": null}', {"question": "q"}, []),
        ('{"question": "q", "answers": {"text": ["a"], "answer_start": [3]}}', {"question": "q"}, ["a"]),
    ],
)
def test_inputs_and_several_answers(text, input, answers):
    (case,) = read_cases(text)
    assert (case["input"], case["answers"]) == (input, answers)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no cases"),
        ("question,answer\n", "no cases"),
        ("Who?,Me\n", "no line names the columns"),
        ('sep=,\nTitle\nquestion,answer\n"a\nb",c\nWho?,\n', "line 6: the expected answer is blank"),
        ("question,answer\n,Me\n", "line 2: the question is missing"),
        ("question,answer\nWho, then?,Me\n", "line 2: it has 3 cells"),
        ('question,answer\nWho?,"Me\nWhy?,So\n', "line 2: .* Close each quote"),
        ("pergunta;resposta\nQuem?;#N/D\n", "line 2: .* spreadsheet error"),
        (JSONL + '\n{"question": "q"\n' + JSONL, "line 4: this is not valid JSON"),
        (JSONL + '{"question": "q"}', "line 3: the expected answer is missing"),
        (JSONL + '{"question": "q", "answer": ""}', "line 3: the expected answer is blank"),
        (JSONL + "7", "line 3: a case is an object"),
        ('{"data": [{"paragraphs": [{"context": "c", "qas": [{}]}]}]}', "paragraph 1, question 1: "),
        ('{"question": "Q", "answer": NaN}', "line 1: it has NaN"),
    ],
)
def test_a_bad_case_is_an_error_that_says_where(text, message):
    with pytest.raises(CaseError, match=message):
        read_cases(text)


@pytest.mark.parametrize(
    ("answer", "expected", "language", "scores"),
    [
        ("The Eiffel  Tower! [1]", ["x", "eiffel tower"], "en", (1, 1, 1)),
        ("in Paris, France", ["Paris"], "en", (0, 0.5, 1)),
        ("Parisian", ["Paris"], "en", (0, 0, 0)),
        ("«Os Lusi\u0301adas»", ["lusíadas"], "pt", (1, 1, 1)),
        ("as good", ["good"], "en", (0, 2 / 3, 1)),
        ("3,5", ["3.5"], "pt", (1, 1, 1)),
        ("1,000", ["1000"], "en", (1, 1, 1)),
        ("35", ["3.5"], "en", (0, 0, 0)),
        ("4", ["-4"], "en", (0, 0, 0)),
        ("12", ["1/2", "1-2"], "en", (0, 0, 0)),
        ("1939–1945", ["1939-1945"], "en", (1, 1, 1)),
        ("1822", ["1822.0"], "en", (1, 1, 1)),
        ("1.250,50", ["1250.5"], "pt", (1, 1, 1)),
        ("1.5", ["1.05", "150", "1,500"], "en", (0, 0, 0)),
        (None, ["A"], "en", (0, 0, 0)),
        (None, [], "en", (1, 1, 1)),
        ("Paris", [], "en", (0, 0, 0)),
    ],
)
def test_exact_match_f1_and_containment(answer, expected, language, scores):
    assert tuple(score_answer(answer, expected, language).values()) == pytest.approx(scores)


@pytest.mark.parametrize(
    ("case", "recall"),
    [
        ({"sources": ["Docs\\A.txt"]}, (1, 1)),
        ({"sources": ["b.txt"]}, (0, 1)),
        ({"sources": ["other/a.txt", "xb.txt"]}, (0, 0)),
        ({"answers": ["Rome"]}, (0, 1)),
        ({"answers": ["Rome"], "paragraph": "Oslo is cold. It snows."}, (1, 1)),
        ({}, ()),
    ],
)
def test_recall_goes_by_file_then_paragraph_then_answer(case, recall):
    sources = [Source("/home/docs/a.txt", "Oslo is cold."), Source("b.txt", "Rome is warm.")]
    assert tuple(score_sources(sources, {"sources": [], "answers": [], **case}, "en").values()) == recall


def test_the_interval_is_seeded_and_agrees_with_the_normal_approximation():
    differences = [1.0] * 120 + [-1.0] * 80 + [0.0] * 200  # a mean of 0.1, with a standard error of 0.035
    assert interval(differences, 0) == interval(differences, 0)
    assert interval(differences, 0) == pytest.approx((0.1 - 0.0686, 0.1 + 0.0686), abs=0.006)
