"""Reading does not change what a document says, in any format."""

import io
import json
import subprocess
import sys

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from fpdf import FPDF

from retoma import decode_text
from retoma.apps._documents import Unreadable, read_document


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        if not isinstance(content, str | bytes):
            content.save(file := io.BytesIO())
            content = file.getvalue()
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_document(tmp_path / name).passages

    return read


def texts(passages):
    return [passage.text for passage in passages]


TAGGED = {
    "1<sup>1</sup>/<sub>2</sub> e <a href=x><b>2</b><sup>3</sup></a>": "1 1/2 e 2^3",
    "2<sup>10</sup> e 10<sup>-3</sup>": "2^10 e 10^-3",
    "x<sup>n+1</sup> e x<sup>2</sup>y e 2<sup>2<sup>n</sup></sup>": "x^(n+1) e x^(2)y e 2^(2^n)",
    "H<sub>2</sub>O e a<sub>n+1</sub>": "H₂O e a_(n+1)",
    "1<sup>o</sup> e 21<sup>st</sup> e Acme<sup>®</sup>": "1º e 21st e Acme®",
    'em 1554<sup><a href="#n">2</a></sup> e 1555<a href="#n"><sup>3</sup></a>': "em 1554[2] e 1555[3]",
    "em 1554.<sup>2</sup> E 1555<sup>[3]</sup>": "em 1554.[2] E 1555[3]",
    "por <del>R$ <b>10</b> </del>R$ 8": "por ~~R$ 10~~ R$ 8",
    'por <span style="text-decoration: line-through">10</span> 8': "por ~~10~~ 8",
    'raiz <font face="Symbol">a</font> \uf0a3 \uf070': "raiz α ≤ π",
    "é <math><mn>2</mn><mfrac><mn>1</mn><msup><mi>x</mi><mn>2</mn></msup></mfrac></math>": "é 2(1/(x^2))",
}


@pytest.mark.parametrize("name", ["a.html", "a.md", "a.mdx"])
def test_tags_keep_their_meaning(read, name):
    found = read(name, "".join(f"<p>{t}</p>" if name == "a.html" else f"{t}\n\n" for t in TAGGED))
    assert texts(found) == list(TAGGED.values())


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4, a*b*c and 2**10 + 3**2",
        "(a+b)*c*(d+e)",
        "Edit __init__.py",
        "Match [^a-z]",
        "<your-token>",
        "A List<String> in <your-name>, a <title> and a <script> tag",
        r"So $a*b*c + \{x\}$ costs R$ 10 or US$20",
        "It was ~~10 May~~ 17 May",
    ],
)
def test_markdown_keeps_what_was_typed(read, text):
    assert texts(read("a.md", text)) == [text]


def test_markdown_emphasis_and_footnotes(read):
    found = read("a.md", "**N**ome *is* __Bold__ in 1554[^2].\n\n[^2]: Or so.\n\n$$\na*b*c\n$$\n")
    assert [(p.text, p.kind, p.role, p.number) for p in found] == [
        ("Nome is Bold in 1554[2].", "prose", "body", 1),
        ("[2] Or so.", "prose", "footnote", 3),
        ("a*b*c", "formula", "body", 5),
    ]


LISTS = {
    "a.md": "Bring:\n\n3. pen\n   - blue\n4. ink\n\nThen:\n\n|Day|Room|Hour|\n|-|-|-|\n|Mon||9|\n",
    "a.html": "Bring:<ol start=3><li>pen<ul><li>blue</ul><li><p>ink</ol>Then:"
    "<table><tr><th>Day<th>Room<th>Hour<tr><td>Mon<td><td>9</table>",
    "a.rst": "Bring:\n\n3. pen\n\n   - blue\n\n4. ink\n\nThen:\n\n.. list-table::\n   :header-rows: 1\n\n"
    "   * - Day\n     - Room\n     - Hour\n   * - Mon\n     -\n     - 9\n",
}


@pytest.mark.parametrize("name", LISTS)
def test_lists_and_tables_are_the_same_in_each_format(read, name):
    assert [(p.text, p.kind, p.role, p.level, p.marker, p.block) for p in read(name, LISTS[name])] == [
        ("Bring:", "prose", "body", 0, "", 0),
        ("pen", "item", "body", 1, "3.", 1),
        ("blue", "item", "body", 2, "-", 1),
        ("ink", "item", "body", 1, "4.", 1),
        ("Then:", "prose", "body", 0, "", 0),
        ("Day | Room | Hour", "row", "header", 0, "", 2),
        ("Mon |  | 9", "row", "body", 0, "", 2),
    ]


def test_html_cells_stay_in_their_columns_and_nothing_is_cut_off(read):
    table = "<table><caption>Fees</caption><tr><td rowspan=2>Mon<td>9<tr><td>10</table>"
    found = read("a.html", f"{table}</body></html>{'<font>' * 1500}After.")
    assert texts(found) == ["Fees", "Mon | 9", "Mon | 10", "After."]
    assert found[0].role == "caption"


def test_html_nested_past_the_parsers_limit_is_refused(read):
    with pytest.raises(Unreadable, match="broken"):
        read("a.html", f"Before.{'<div>' * 3000}After.")


def test_mdx_loses_its_code_and_keeps_what_components_hold(read):
    page = """---\ntitle: Kiln\n---\nimport Tabs from '@theme/Tabs'\n\n{/* draft */}\n
<Tabs items={["a", "b"]}>\n    It cools for **twelve** hours.\n</Tabs>

:::tip\nWait <Badge>long</Badge>.\n:::"""
    assert [(p.number, p.text) for p in read("a.mdx", page)] == [
        (2, "Kiln"),
        (9, "It cools for twelve hours."),
        (12, "Wait long."),
    ]


RST = r"""Errors
======

|shop| raises :exc:`~shop.errors.Overdue`, see :ref:`the guide <guide>` and `this <https://x.test>`_.
It has 2\ :sup:`10` bytes [1]_, or :math:`\pi r^2`.

.. |shop| replace:: The *shop*
.. [1] Roughly.
.. a comment

.. class:: Cart(size=3)
   :noindex:

   Holds things.

   :param size: How many.

.. note:: Be
   quick.

.. code-block:: python
   :caption: Use

   cart = Cart()

.. versionadded:: 2.0

.. csv-table::
   :header: "Day", "Hour"

   "Mon", 9

-v, --verbose  Say more.
"""


def test_rst_shows_what_sphinx_would(read):
    assert [(p.number, p.kind, p.role, p.text) for p in read("a.rst", RST)] == [
        (1, "heading", "body", "Errors"),
        (
            4,
            "prose",
            "body",
            r"The shop raises Overdue, see the guide and this. It has 2^10 bytes [1], or \pi r^2.",
        ),
        (8, "prose", "footnote", "[1] Roughly."),
        (11, "prose", "term", "Cart(size=3)"),
        (14, "prose", "body", "Holds things."),
        (16, "prose", "body", "param size: How many."),
        (18, "prose", "body", "Be quick."),
        (21, "prose", "caption", "Use"),
        (24, "code", "body", "cart = Cart()"),
        (26, "prose", "body", "Added in version 2.0:"),
        (29, "row", "header", "Day | Hour"),
        (31, "row", "body", "Mon | 9"),
        (33, "prose", "term", "-v, --verbose"),
        (33, "prose", "body", "Say more."),
    ]


def test_rst_runs_no_directive_and_includes_no_file(read, tmp_path, monkeypatch):
    from docutils.parsers.rst import Directive, directives

    class Loud(Directive):
        def run(self):
            raise AssertionError("it ran")

    monkeypatch.setitem(directives._directives, "loud", Loud)
    (other := tmp_path / "other.txt").write_text("Private.")
    orders = [f"include:: {other}", f"literalinclude:: {other}", f"csv-table::\n   :file: {other}", "loud::"]
    orders += [f"raw:: html\n   :file: {other}", f"note::\n\n   .. include:: {other}", "|x| loud::"]
    assert texts(read("a.rst", "Open.\n\n" + "".join(f".. {order}\n\n" for order in orders))) == ["Open."]


def test_rst_that_does_not_parse_stays_as_typed(read):
    assert "Mon" in read("a.rst", "+-----+\n| Mon    |\n+-----+\n")[0].text


def test_a_notebook_is_cited_by_cell(read):
    outputs = [{"text": ["8\n"]}, {"data": {"image/png": "", "text/plain": "<Figure>"}}]
    cells = [
        {"cell_type": "markdown", "source": ["# Powers\n", "2*2*2 is 2<sup>3</sup>."]},
        {"cell_type": "code", "source": "print(2**3)", "outputs": outputs},
    ]
    assert [(p.place, p.kind, p.text) for p in read("a.ipynb", json.dumps({"cells": cells}))] == [
        ("cell 1", "heading", "Powers"),
        ("cell 1", "prose", "2*2*2 is 2^3."),
        ("cell 2", "code", "print(2**3)"),
        ("cell 2", "code", "8"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        'Nome,Nota\nJoão,"7,5"\n',
        "Nome;Nota\r\nJoão;7,5\r\n".encode("cp1252"),
        "Nome\tNota\nJoão\t7,5\n".encode("utf-16"),
        "sep=;\nNome;Nota\nJoão;7,5\n",
        "Turma B;\n;\nNome;Nota;\n\nJoão;7,5;\n",
    ],
)
def test_a_sheet_however_it_was_saved(read, content):
    rows = [(p.role, p.text) for p in read("a.csv", content) if p.kind == "row"]
    assert rows == [("header", "Nome | Nota"), ("body", "João | 7,5")]


def test_word_keeps_positions_strokes_and_symbols(read):
    document = docx.Document()
    paragraph = document.add_paragraph("2")
    for text, setting in [("1", "superscript"), ("0", "superscript"), (" H", ""), ("2", "subscript")]:
        font = paragraph.add_run(text).font
        if setting:
            setattr(font, setting, True)
    paragraph.add_run(" 10 May ").font.strike = True
    paragraph.add_run("secret").font.hidden = True
    paragraph.add_run("a").font.name = "Symbol"
    signs = '<w:sym w:font="Symbol" w:char="F0B3"/><w:t>1554</w:t><w:footnoteReference w:id="7"/>'
    paragraph._p.append(parse_xml(f"<w:r {nsdecls('w')}>{signs}</w:r>"))
    document.add_paragraph("One", style="List Number")
    document.add_paragraph("Two", style="List Number")
    document.add_paragraph("A kiln", style="Caption")
    assert [(p.text, p.marker, p.role) for p in read("a.docx", document)] == [
        ("2^10 H₂ ~~10 May~~ α≥1554[1]", "", "body"),
        ("One", "1.", "body"),
        ("Two", "2.", "body"),
        ("A kiln", "", "caption"),
    ]


def test_word_equations_keep_their_structure(read):
    def m(tag, *inside):
        parts = [part if part.startswith("<") else f"<m:r><m:t>{part}</m:t></m:r>" for part in inside]
        return f"<m:{tag}>{''.join(parts)}</m:{tag}>"

    root = m("rad", m("deg"), m("e", m("sSup", m("e", "b"), m("sup", "2")), "-4ac"))
    equation = m("r", "<m:t>x=</m:t>") + m("f", m("num", "-b±", root), m("den", "2a"))
    document = docx.Document()
    document.add_paragraph()._p.append(parse_xml(f"<m:oMath {nsdecls('m')}>{equation}</m:oMath>"))
    assert [(p.kind, p.text) for p in read("a.docx", document)] == [("formula", "x=(-b±√(b^2-4ac))/(2a)")]


def test_pdf_keeps_positions_strokes_and_code(read):
    made = FPDF()
    made.add_page()
    made.set_font("helvetica", size=11)
    made.write_html(
        "<p>It has 2<sup>10</sup> bytes of H<sub>2</sub>O, for <s>10 May</s> <u>17 May</u>.</p>"
        "<p>Figure 1: A kiln.</p><pre># Count them\nn = 1</pre>"
    )
    assert [(p.kind, p.role, p.text) for p in read("a.pdf", bytes(made.output()))] == [
        ("prose", "body", "It has 2^10 bytes of H₂O, for ~~10 May~~ 17 May."),
        ("prose", "caption", "Figure 1: A kiln."),
        ("code", "body", "# Count them\nn = 1"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["café", "ok.\n", "?!", "“Ação”.", "SENHA=maçã\n", "1º às 9h — 5 €, NÃO É"])
def test_short_texts_are_decoded_rightly(text, encoding):
    assert decode_text(text.encode(encoding)) == text


def test_no_parser_is_loaded_until_a_file_needs_it():
    program = "import sys, retoma.apps.summarize; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"lxml", "docutils", "charset_normalizer"}.intersection(loaded)
