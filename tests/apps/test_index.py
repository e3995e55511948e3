import os
import random
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import docx
import pytest
from fpdf import FPDF

from retoma.apps._index import Index, IndexUnavailable, storage
from retoma.apps._index.listing import list_files

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RETOMA_CACHE_DIR", str(tmp_path / "cache"))
    return shutil.copytree(SAMPLES, tmp_path / "in")


@pytest.fixture
def index(folder):
    with Index(folder) as index:
        yield index


def quotes(index, question):
    index.update()
    return [(quote.text, quote.path, quote.place) for quote in index.quotes(question, index.search(question))]


@pytest.mark.parametrize(
    ("text", "question", "expected"),
    [
        ("# Wifi\n\nThe password is tatu.", "wifi password?", "The password is tatu."),
        ("# How do I reset my password?\n\nOpen the settings.", "reset password", "Open the settings."),
        ("# Wifi password: tatu\n\nCall us for help.", "wifi password?", "Wifi password: tatu"),
        ("# Ana is the landlord\n\nCall us for help.", "who is the landlord?", "Ana is the landlord"),
    ],
)
def test_a_title_is_quoted_only_if_it_answers(index, folder, text, question, expected):
    (folder / "notes.md").write_text(text)
    assert [quote[0] for quote in quotes(index, question)] == [expected]


def test_a_quote_has_its_own_line_in_a_list(index):
    assert quotes(index, "What seals ripe honey?") == [
        ("Ripe honey is sealed in the comb under a cap of wax.", "bees.md", "line 14")
    ]


@pytest.mark.parametrize(
    "spell", [str, str.upper, lambda q: unicodedata.normalize("NFD", q), lambda _: "criacao de camaroes"]
)
def test_case_and_accents_do_not_matter(index, spell):
    assert quotes(index, spell("O que faz a criação de camarões?"))[0][0].startswith("A criação de camarões")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_another_way_gives_the_same_quotes(index, folder, encoding):
    before, path = quotes(index, "O que guarda carbono?"), folder / "mangue.txt"
    path.write_bytes(path.read_text(encoding="utf-8").replace("\n", "\r\n").encode(encoding))
    assert quotes(index, "O que guarda carbono?") == before != []


def test_pdf_is_cited_by_page_and_docx_by_paragraph(index, folder):
    pdf, word = FPDF(), docx.Document()
    for text in ("The ferry leaves at noon.", "The lighthouse was built in 1902."):
        pdf.add_page()
        pdf.set_font("helvetica")
        pdf.cell(text=text)
        word.add_paragraph(text.replace("lighthouse was built", "chapel burned"))
    pdf.output(folder / "isle.PDF")
    word.save(folder / "isle.docx")
    assert quotes(index, "When was the lighthouse built?")[0][1:] == ("isle.PDF", "page 2")
    assert quotes(index, "When did the chapel burn?")[0][1:] == ("isle.docx", "paragraph 2")


def test_words_in_one_sentence_beat_the_same_words_apart(index, folder):
    (folder / "a.txt").write_text("The red door shut. A fox ran by.")
    (folder / "b.txt").write_text("The door shut. A red fox ran by.")
    index.update()
    assert [hit.path for hit in index.search("red fox")] == ["b.txt", "a.txt"]
    assert [hit.path for hit in index.search("red door")] == ["a.txt", "b.txt"]


def test_one_shared_word_is_a_hit_but_no_evidence(index):
    assert quotes(index, "Which garage sells bicycles?") == []
    assert [hit.path for hit in index.search("Which garage sells bicycles?")] == ["bees.md"]


def test_only_changed_files_are_read(index, folder):
    assert [index.update().read, index.update().read] == [2, 0]
    (old,) = index.search("garage")
    path, times = folder / "bees.md", (folder / "bees.md").stat()
    path.write_bytes(path.read_bytes().replace(b"garage", b"stable"))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))  # as `cp -p` leaves it
    (folder / "mangue.txt").unlink()
    assert index.update() == (1, 1, [])
    assert index.search("garage manguezal") == index.get([old.ref]) == []
    assert len(index.search("stable")) == 1


def test_a_skipped_file_is_named_every_time(index, folder):
    (folder / "broken.pdf").write_bytes(b"%PDF-1.4 no")
    first, second = index.update(), index.update()
    assert first.skipped == second.skipped == [("broken.pdf", "broken: it is not a valid PDF file")]
    assert (second.documents, second.read) == (2, 0)


def test_any_question_is_a_safe_query(index):
    index.update()
    chance = random.Random(0)
    signs = [
        *"\"'*^:()+-{}\0\udc80½İﷺ℀蜂🐝",
        "AND",
        "NOT",
        "NEAR(",
        "terms:",
        "; DROP TABLE files",
        "x" * 999,
    ]
    for _ in range(100):
        noise = "".join(chance.choices([*signs, " "], k=8))
        assert "bees.md" in [hit.path for hit in index.search(f"{noise} wax {noise}", about=noise)]
    assert index.search("") == index.search("what is the?") == []


def test_a_long_paragraph_is_cut_and_nothing_is_lost(index, folder):
    text = " ".join(f"Crate {n} holds item{n}." for n in range(900)) + " " + "endless " * 900
    (folder / "long.txt").write_text(text)
    index.update()
    hits = index.search("crate endless", 100)
    assert max(len(hit.text) for hit in hits) < 3100
    assert {word for hit in hits for word in hit.text.split()} == set(text.split())


def test_copies_count_once_and_crowd_nothing_out(index, folder):
    for number in range(60):
        (folder / f"copy{number}.txt").write_text("Wax is wax.")
    index.update()
    assert [hit.path for hit in index.search("wax")] == ["copy0.txt", "bees.md"]


def test_respelling_mends_only_unknown_words(index):
    index.update()
    assert index.respell("Do enzmyes split necter, Zorblax?") == "Do enzymes split nectar, Zorblax?"


def test_it_lists_each_file_once_under_a_printable_name(folder, tmp_path):
    for name in (".git/x.txt", "node_modules/x.txt", "sub/~$x.docx", "sub/e\u0301\n.txt", "../out/far.txt"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("Text.")
    for name, target in {"loop": ".", "self": "self", "z.md": "bees.md", "out": tmp_path / "out"}.items():
        (folder / name).symlink_to(target)
    assert list(list_files(folder)) == ["bees.md", "mangue.txt", "out/far.txt", "self", "sub/é .txt"]
    assert list(list_files(folder / "bees.md")) == ["bees.md"]


def test_it_is_private_and_never_inside_the_folder(index, folder, monkeypatch):
    index.update()
    assert sorted(path.name for path in folder.iterdir()) == sorted(path.name for path in SAMPLES.iterdir())
    assert index.location.stat().st_mode & 0o077 == 0
    monkeypatch.setenv("RETOMA_CACHE_DIR", str(folder / "cache"))
    with pytest.raises(IndexUnavailable, match="inside the folder"):
        Index(folder)


def test_a_cache_that_cannot_be_made_says_what_to_set(folder, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with Index(folder) as index, pytest.raises(IndexUnavailable, match="Set RETOMA_CACHE_DIR"):
        index.update()


def test_a_damaged_index_or_one_of_another_format_is_built_again(index, folder, monkeypatch):
    index.update()
    index.close()
    index.location.write_bytes(b"not a database" * 500)
    assert len(index.search("wax")) == 1
    monkeypatch.setattr(storage, "FORMAT", storage.FORMAT + 1)
    with Index(folder) as newer:
        assert newer.update().read == 2


def test_processes_can_build_it_at_once(index, folder):
    for number in range(300):
        (folder / f"{number}.txt").write_text(f"Crate {number} holds apples.")
    script = """if True:
        import sys
        from retoma.apps._index import Index
        print(flush=True), input()
        with Index(sys.argv[1]) as index:
            print(index.update().documents, len(index.search("apples", 1000)))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    command = [sys.executable, "-c", script, folder]
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        assert one.stdout.readline() == two.stdout.readline() == "\n"
        one.stdin.write("\n"), two.stdin.write("\n")
        assert one.stdout.read() == two.stdout.read() == "302 300\n"
    assert index.update().read == 0
