"""From the text of a case file, in JSONL, CSV or SQuAD JSON, to cases."""

from __future__ import annotations

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NotRequired, TypedDict

_ROLES = {
    "question": "question, questions, query, pergunta, perguntas, questao, questoes",
    "input": "input, entrada",
    "answer": "answer, expected, expected answer, resposta, esperado, resposta esperada, gabarito",
    "answers": "answers, expected answers, respostas, respostas esperadas",
    "source": "source, expected source, file, fonte, fonte esperada, arquivo, ficheiro",
    "sources": "sources, expected sources, files, fontes, arquivos, ficheiros",
    "id": "id",
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names.split(", ")}
_ANSWERS = frozenset({"answer", "answers"})
_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'\A"?sep=(.)"?[,;\t ]*(?=\n)', re.IGNORECASE)
_SHEET_ERROR = re.compile(
    r"#(N/[AD]|REF!|DIV/0!|VAL(UE|OR)!|N[AO]ME\?|N[UÚ]M!|NUL[LO]!|ERROR!|#{2,})|Err:5\d\d"
)
_FENCE = re.compile(r"\A(\s*)```\w*(\n.*)```\s*\Z", re.DOTALL)  # as copied from a chat
_SPACE = re.compile(r"(?:\s|(?:#|//).*)*+")  # comments included
_OPENS_JSON = re.compile(_SPACE.pattern + r"""(\{\s*["'}]|\[\s*[{\]])""")
_JSON = json.JSONDecoder()

_Fields = list[tuple[str, Any]]
"""Names and values. A sheet may repeat a name."""


class Case(TypedDict):
    name: str
    """Its id, or its line."""
    input: dict[str, Any]
    answers: list[str]
    """Any of these is right. With none, the right thing is to give no answer."""
    sources: list[str]
    paragraph: NotRequired[str]
    """The text that holds the answer, where that is known and its file is not."""


class CaseError(ValueError):
    """The message says where and what to do, and is worded to follow the file's name."""


def read_cases(text: str) -> list[Case]:
    """The format is told from the text, whose lines end in `\\n`."""
    text = _FENCE.sub(r"\1\2", text)
    if _OPENS_JSON.match(text):
        cases = list(_from_json(text))
    else:
        cases = list(_from_csv(text)) if text.strip() else []
    if not cases:
        raise CaseError("it holds no cases.")
    return cases


def _role(name: str) -> str | None:
    """`Resposta esperada 2` and `expected_answer` are both an answer."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    role = _ROLE_OF.get(" ".join(re.findall("[a-z]+", plain)))
    return None if role in ("question", "input", "id") and re.search(r"\d", plain) else role


def _case(fields: _Fields, where: str) -> Case:
    def having(*roles: str) -> list[Any]:
        return [value for name, value in fields if _role(name) in roles]

    if not (expected := having(*_ANSWERS)):
        raise CaseError(f"{where}: the expected answer is missing. Give it as 'answer' or 'answers'.")
    input = {name: value for name, value in fields if _role(name) is None}
    if len(asked := having("question", "input")) > 1:
        raise CaseError(f"{where}: there is more than one 'question' or 'input'. Keep one.")
    if asked and isinstance(asked[0], dict):
        input |= asked[0]
    elif asked:
        input["question"] = next(iter(_texts(asked, where)), "")
    if not input or input.get("question") == "":
        raise CaseError(f"{where}: the question is missing. Give it as 'question', or give an 'input'.")
    ids = _texts(having("id"), where)
    return Case(
        name=f"{ids[0]} ({where})" if ids else where,
        input=input,
        answers=_texts(expected, where),
        sources=_texts(having("source", "sources"), where),
    )


def _texts(values: Iterable[Any], where: str) -> list[str]:
    found: list[str] = []
    for value in values:
        if isinstance(value, dict):  # SQuAD's {"text": ..., "answer_start": ...}
            if "text" not in value:
                raise CaseError(f"{where}: expected text or a list of texts, and found an object.")
            found += _texts([value["text"]], where)
        elif isinstance(value, list):
            found += _texts(value, where)
        elif isinstance(value, float) and not math.isfinite(value):  # as pandas saves an empty cell
            raise CaseError(f"{where}: it has {json.dumps(value)} for a value. Fill that in, or write null.")
        elif value is not None:
            found.append(unicodedata.normalize("NFC", str(value)).strip())
    return list(dict.fromkeys(filter(None, found)))


def _from_json(text: str) -> Iterator[Case]:
    for line, value in _json_values(text):
        if isinstance(value, dict) and isinstance(value.get("data"), list) and not any(map(_role, value)):
            yield from _from_squad(value["data"])
        elif isinstance(value, list):
            yield from (_from_object(item, f"item {n}") for n, item in enumerate(value, 1))
        else:
            yield _from_object(value, f"line {line}")


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    """One document or many, each with the line on which it starts."""
    start, end, line = 0, 0, 1
    while (blank := _SPACE.match(text, end)) and blank.end() < len(text):
        start, line = blank.end(), line + text.count("\n", start, blank.end())
        try:
            value, end = _JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A line that was cut short shows only on the next.
            at = line + text[start : error.pos].rstrip().count("\n")
            raise CaseError(f"line {at}: this is not valid JSON ({error.msg}).") from None
        except (RecursionError, ValueError):
            raise CaseError(f"line {line}: this is nested too deeply, or has a number too long.") from None
        yield line, value


def _from_object(value: Any, where: str) -> Case:
    if not isinstance(value, dict):
        raise CaseError(f'{where}: a case is an object, such as {{"question": "...", "answer": "..."}}.')
    case = _case(list(value.items()), where)
    expected = [found for name, found in value.items() if _role(name) in _ANSWERS]
    if not case["answers"] and any(isinstance(found, str) or found == [""] for found in expected):
        raise CaseError(f"{where}: the expected answer is blank. For a question with none, write null.")
    return case


def _from_squad(articles: list[Any]) -> Iterator[Case]:
    where = "article 1"
    try:
        for a, article in enumerate(articles, 1):
            where = f"article {a}"
            for p, paragraph in enumerate(article["paragraphs"], 1):
                where = f"article {a}, paragraph {p}"
                context = unicodedata.normalize("NFC", paragraph["context"]).strip()
                for q, asked in enumerate(paragraph["qas"], 1):
                    where = f"article {a}, paragraph {p}, question {q}"
                    case = _case([("question", asked["question"]), ("answers", asked["answers"])], where)
                    yield {**case, "name": str(asked.get("id") or where), "paragraph": context}
    except KeyError as error:
        raise CaseError(f"{where}: SQuAD JSON has {error} here, and this file does not.") from None
    except TypeError:
        raise CaseError(f"{where}: this is not laid out as SQuAD JSON is.") from None


def _from_csv(text: str) -> Iterator[Case]:
    declared = _SEP_LINE.match(text)
    text = text[declared.end() :] if declared else text
    rows, header = _table(text, declared[1] if declared else _DELIMITERS)
    for line, cells in rows:
        if any(cells) and cells != header:  # joined files repeat it
            yield _from_row(header, cells, f"line {line}")


def _table(text: str, delimiters: str) -> tuple[Iterator[tuple[int, list[str]]], list[str]]:
    """The header is the first row that names an answer and something else. Titles may come before it."""
    lines = io.StringIO(text).readlines()
    for number, line in enumerate(lines):
        for delimiter in delimiters:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter), [])
            roles = [_role(cell) for cell in cells if cell.strip()]
            if len(roles) > 1 and _ANSWERS.intersection(roles):
                rows = _rows(lines, number, delimiter)
                return rows, next(rows)[1]
    raise CaseError(
        "no line names the columns. The first should, as in question,answer or pergunta;resposta. "
        "JSONL and SQuAD JSON are read too."
    )


def _rows(lines: Sequence[str], first: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = first + reader.line_num + 1
    except csv.Error as error:
        raise CaseError(
            f'line {line}: {error}. Close each quote, and double one that is inside a cell ("").'
        ) from None


def _from_row(header: list[str], cells: list[str], where: str) -> Case:
    if any(cells[len(header) :]):
        raise CaseError(
            f"{where}: it has {len(cells)} cells, and the header {len(header)}. "
            "Put double quotes around a cell that holds the separator."
        )
    fields: _Fields = []
    for name, cell in zip(header, cells + [""] * len(header), strict=False):
        if (role := _role(name)) and _SHEET_ERROR.fullmatch(cell):
            raise CaseError(f"{where}: {name!r} holds the spreadsheet error {cell}. Correct the cell.")
        if name:
            fields.append((name, cell.split("|") if role in ("answers", "sources") else cell))
    case = _case(fields, where)
    if not case["answers"]:
        raise CaseError(f"{where}: the expected answer is blank. Fill it in, or delete the row.")
    return case
