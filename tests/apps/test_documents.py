import io
import os
import sys
import unicodedata
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from fpdf import FPDF
from fpdf.enums import EncryptionMethod

from retoma.apps._documents import Unreadable, find_files, read_document

SAMPLES = Path(__file__).parent / "samples"
LONG = "As raízes do manguezal seguram a lama e protegem a costa da erosão, ano após ano. " * 3


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return [(p.place, p.kind, p.text) for p in read_document(tmp_path / name).passages]

    return read


def pdf(*pages, password=None, running_head=None):
    made = FPDF()
    if password is not None:
        made.set_encryption("owner", password, encryption_method=EncryptionMethod.AES_128)
    for number, paragraphs in enumerate(pages, 1):
        made.add_page()
        made.set_font("helvetica", size=11)
        if running_head:
            made.text(10, 6, running_head)
        made.rect(5, 5, 2, 2)
        for paragraph in paragraphs:
            made.set_font_size(18 if paragraph.startswith("#") else 11)
            made.multi_cell(0, 5, paragraph.lstrip("#"), align="L")
            made.ln(4)
        if running_head:
            made.text(100, 290, str(number))
    return bytes(made.output())


def saved(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def zipped(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "colours": lambda text: text.replace("\n", "\x1b[0m\n").encode(),
    "stray nul": lambda text: text.replace(".", ".\0", 1).encode(),
    "dos end mark": lambda text: text.encode() + b"\x1a",
}


@pytest.mark.parametrize("sample", ["mangue.txt", "bees.md"])
@pytest.mark.parametrize("way", SAVED_AS)
def test_every_way_of_saving_gives_the_clean_result(read, sample, way):
    text = (SAMPLES / sample).read_text(encoding="utf-8")
    assert read("OTHER" + sample.upper(), SAVED_AS[way](text)) == read(sample, text)


def test_plain_text_joins_wrapped_lines_and_splits_lists(read):
    text = "Notes\n=====\n\nThe ﬁrst\xa0line ends in\nBrazil. \x1b[31mRed\x1b[0m.\n- One\n  thing.\n2) Two."
    assert read("a.txt", text) == [
        ("line 1", "heading", "Notes"),
        ("line 4", "prose", "The first line ends in Brazil. Red."),
        ("line 6", "item", "One thing."),
        ("line 8", "item", "Two."),
    ]


def test_plain_text_with_a_paragraph_to_a_line(read):
    found = read("a.txt", f"Mangue\n{LONG}\n{LONG}\n")
    assert [p[:2] for p in found] == [("line 1", "heading"), ("line 2", "prose"), ("line 3", "prose")]


def test_plain_text_with_a_sentence_to_a_line_keeps_each_line(read):
    found = read("a.txt", "Rent is due.\nFines apply.\nPets are\nwelcome.\nNo smoking.\nNo noise.\n")
    assert [p[0] for p in found] == ["line 1", "line 2", "line 6"]


def test_markdown_loses_its_markup_and_keeps_its_lines(read):
    found = read("bees.md", (SAMPLES / "bees.md").read_bytes())
    assert found[0] == ("line 4", "heading", "How bees make honey")
    assert found[1][2].startswith("Honey bees turn the nectar of flowers into honey, which feeds the colony")
    assert found[5:9] == [
        ("line 14", "item", "Ripe honey is sealed in the comb under a cap of wax."),
        ("line 17", "code", "honey = nectar - water"),
        ("line 20", "row", "Stage | Water"),
        ("line 22", "row", "Nectar | 70%"),
    ]


def test_markdown_keeps_embedded_html_and_text_between_rules(read):
    assert read("a.md", "---\nKept here.\n\n---\n\n<!-- not this -->\n<div>\n<p>Inside.</p></div>") == [
        ("line 2", "prose", "Kept here."),
        ("line 8", "prose", "Inside."),
    ]


def test_markdown_keeps_deep_lists(read):
    assert len(read("a.md", "".join(f"{'  ' * depth}- Item.\n" for depth in range(15)))) == 15


def test_html_gives_what_a_reader_sees(read):
    page = """<title>Mangue</title><script>var p = "<p>no</p>"</script>
        <nav><ul><li>Home<li>About</ul></nav><p hidden>Not seen
        <p>
        Peixes &amp; <b>cama</b>r&otilde;es<br>vivem aqui.<br><br>Outro.
        <table><tr><td>Lama<td>70%</table><pre>a\n  b</pre>Fim."""
    assert read("a.htm", page) == [
        ("line 1", "heading", "Mangue"),
        ("line 4", "prose", "Peixes & camarões vivem aqui."),
        ("line 4", "prose", "Outro."),
        ("line 5", "row", "Lama | 70%"),
        ("line 5", "code", "a\n  b"),
        ("line 6", "prose", "Fim."),
    ]


@pytest.mark.parametrize(
    ("declared", "actual", "text"),
    [("koi8-r", "koi8-r", "Привет."), ("iso-8859-1", "utf-8", "Ação."), ("utf-8", "cp1252", "“Ação”.")],
)
def test_html_believes_its_charset_only_when_it_can_be_true(read, declared, actual, text):
    assert read("a.html", f'<meta charset="{declared}"><p>{text}'.encode(actual))[0][2] == text


def test_pdf_gives_paragraphs_by_page_without_running_heads(read):
    pages = ["#Manguezais", LONG, "A lama guarda"], ["carbono. Outra frase."], [], [LONG]
    assert read("a.PDF", pdf(*pages, running_head="Relatório anual")) == [
        ("page 1", "heading", "Manguezais"),
        ("page 1", "prose", LONG.strip()),
        ("page 1", "prose", "A lama guarda carbono."),
        ("page 2", "prose", "Outra frase."),
        ("page 4", "prose", LONG.strip()),
    ]


def test_pdf_that_opens_without_a_password_is_read(read):
    assert read("a.pdf", pdf(["Aberto."], password="")) == [("page 1", "prose", "Aberto.")]


def test_pdfs_can_be_read_in_parallel(read):
    contents = [pdf([f"Number {n}."]) for n in range(16)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(read, [f"{n}.pdf" for n in range(16)], contents))
    assert [passages[0][2] for passages in found] == [f"Number {n}." for n in range(16)]


def test_docx_gives_headings_tables_and_tracked_changes_in_order(read):
    document = docx.Document()
    document.add_heading("Manguezais")
    document.add_paragraph("")
    row = document.add_table(1, 2).rows[0]
    row.cells[0].text, row.cells[1].text = "Lama", "70%"
    paragraph = document.add_paragraph("A costa é\t")._p
    paragraph.append(parse_xml(f"<w:del {nsdecls('w')}><w:r><w:delText>curta.</w:delText></w:r></w:del>"))
    paragraph.append(parse_xml(f"<w:ins {nsdecls('w')}><w:r><w:t>longa.</w:t></w:r></w:ins>"))
    control = "<w:sdtContent><w:p><w:r><w:t>Num campo.</w:t></w:r></w:p></w:sdtContent>"
    paragraph.addnext(parse_xml(f"<w:sdt {nsdecls('w')}>{control}</w:sdt>"))
    assert read("a.docx", saved(document)) == [
        ("paragraph 1", "heading", "Manguezais"),
        ("paragraph 2", "row", "Lama | 70%"),
        ("paragraph 3", "prose", "A costa é longa."),
        ("paragraph 4", "prose", "Num campo."),
    ]


def test_docx_footnotes_follow_the_body(read):
    document = docx.Document()
    document.add_paragraph("Corpo.")
    note = f"<w:footnotes {nsdecls('w')}><w:footnote><w:p><w:r><w:t>Nota.</w:t></w:r></w:p></w:footnote>"
    name = docx.opc.packuri.PackURI("/word/footnotes.xml")
    part = docx.opc.part.Part(name, "application/xml", f"{note}</w:footnotes>".encode())
    document.part.relate_to(part, docx.opc.constants.RELATIONSHIP_TYPE.FOOTNOTES)
    assert [text for _, _, text in read("a.docx", saved(document))] == ["Corpo.", "[1] Nota."]


BAD = {
    "nothing.pdf": (lambda: b"", "empty"),
    "blank.txt": (lambda: "\ufeff \n\n", "empty"),
    "blank.docx": (lambda: saved(docx.Document()), "empty"),
    "comment.html": (lambda: "<!-- soon -->", "empty"),
    "list.ipynb": (lambda: "[]", "not a notebook"),
    "script.html": (lambda: "<script>render()</script>", "empty"),
    "scan.pdf": (lambda: pdf([], []), "scanned"),
    "locked.pdf": (lambda: pdf(["Secret."], password="word"), "encrypted"),
    "locked.docx": (lambda: b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
    "old.docx": (lambda: b"\xd0\xcf\x11\xe0" + bytes(100), "old .doc"),
    "cut.pdf": (lambda: pdf([LONG])[:200], "broken"),
    "cut.docx": (lambda: saved(docx.Document())[:2000], "broken"),
    "other.docx": (lambda: zipped("a.txt", "hello"), "broken"),
    "cut.txt": (lambda: "text".encode("utf-16")[:-1], "unknown encoding"),
    "picture.txt": (lambda: bytes(range(256)) * 4, "binary"),
    "rich.txt": (lambda: r"{\rtf1 Hello}", "RTF"),
    "russian.txt": (lambda: "Привет, это обычный текст.".encode("cp1251"), "unknown encoding"),
    "dos.txt": (lambda: LONG.encode("cp850"), "unknown encoding"),
    "huge.md": (lambda: b"a" * 20_000_001, "too large"),
    "photo.jpg": (lambda: b"\xff\xd8", "not a supported format"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_its_reason(read, name):
    content, reason = BAD[name]
    with pytest.raises(Unreadable, match=reason):
        read(name, content())


@pytest.mark.parametrize(("module", "name"), [("pypdfium2", "a.pdf"), ("docx", "a.docx")])
def test_a_missing_library_says_what_to_install(read, monkeypatch, module, name):
    content = pdf(["Text."]) if name == "a.pdf" else saved(docx.Document())
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(Unreadable, match=r"pip install '\.\[documents\]'"):
        read(name, content)


def test_folders_give_each_file_once_without_clutter(tmp_path):
    for name in ("B.md", "a.txt", "sub/c.jpg", ".git/config", "~$lock.docx", "node_modules/x.md"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).touch()
    (tmp_path / "in/sub/loop").symlink_to(tmp_path / "in")
    found = find_files(["in/B.md", "in", "gone.md"], tmp_path)
    assert [file.name for file in found] == ["in/B.md", "in/a.txt", "in/sub/c.jpg", "gone.md"]


def test_what_is_not_a_file_is_listed_and_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe.txt")
    (tmp_path / "dangling.md").symlink_to("nowhere")
    (tmp_path / "self.md").symlink_to("self.md")
    reasons = ["missing", "not a regular file", "cannot be opened"]
    for file, reason in zip(find_files(["."], tmp_path), reasons, strict=True):
        with pytest.raises(Unreadable, match=reason):
            read_document(*file)
