import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from fpdf import FPDF
from markdown_it import MarkdownIt
from PIL import Image

from retoma.apps._documents import read_document
from retoma.apps.summarize import build_graph
from retoma.apps.summarize._extractive import Extractive

SAMPLES = Path(__file__).parent / "samples"
THREAD = {"configurable": {"thread_id": "t"}, "max_concurrency": 1}


@pytest.fixture
def watched(monkeypatch):
    """The real summariser notes the titles that it is given, and can fail on one."""
    seen, summarise = SimpleNamespace(titles=[], fails_on=None), Extractive.summarise

    def watching(self, document):
        if document.title == seen.fails_on:
            raise ValueError("stopped")
        seen.titles.append(document.title)
        return summarise(self, document)

    monkeypatch.setattr(Extractive, "summarise", watching)
    return seen


def write(folder, **texts):
    for title, text in texts.items():
        (folder / f"{title}.md").write_text(f"# {title}\n\n{text}", encoding="utf-8")


def summarize(folder):
    return build_graph().invoke({"paths": ["."], "base": str(folder)})


@pytest.mark.parametrize(
    ("name", "language", "opening", "asides"),
    [
        ("bees.md", "en", "Honey bees turn the nectar", ["garage", "parking", "nectar - water"]),
        ("mangue.txt", "pt", "O manguezal é um ecossistema", ["nublada", "guarda-chuva"]),
    ],
)
def test_the_summary_quotes_what_matters_and_cites_it(name, language, opening, asides):
    document = read_document(SAMPLES / name)
    found = Extractive().summarise(document)
    assert found["language"] == language
    assert found["summary"].startswith(opening)
    assert len({point["text"] for point in found["key_points"]}) == 5
    assert not [aside for aside in asides if aside in str(found)]
    for point in found["key_points"]:
        assert point["text"] not in found["summary"]
        assert any(point["text"] in p.text and point["place"] == p.place for p in document.passages)


@pytest.mark.parametrize(
    ("text", "points"),
    [
        ("Bees fly.", ["Bees fly."]),
        ("Bees fly. " * 20 + "Wasps sting.", ["Bees fly.", "Wasps sting."]),
        ("| milk | eggs |\n|-|-|", ["milk | eggs"]),
        ("word " * 5000, ["word " * 119 + "word…"]),
    ],
    ids=["one sentence", "repeats", "no prose", "no full stop"],
)
def test_a_thin_document_gets_the_points_that_it_has(tmp_path, text, points):
    (tmp_path / "a.md").write_text(text)
    assert [point["text"] for point in summarize(tmp_path)["documents"][0]["key_points"]] == points


def test_bad_files_are_named_and_the_rest_go_on(tmp_path, drive):
    shutil.copy(SAMPLES / "bees.md", tmp_path)
    (tmp_path / "cut.pdf").write_bytes(b"%PDF-1.4")
    (tmp_path / "signs.txt").write_text("?!")
    result = drive.invoke(build_graph(), {"paths": ["."], "base": str(tmp_path)})
    assert [document["path"] for document in result["documents"]] == ["bees.md"]
    assert result["report"].startswith(
        "# Summary of 1 document (2 skipped)\n\nThese summaries are extractive"
    )
    assert result["report"].endswith(
        "- cut.pdf: broken: it is not a valid PDF file\n- signs.txt: empty: it holds no words to summarise\n"
    )


@pytest.mark.parametrize(
    "text",
    ["<img src=x> and ![a](b) stay *as* `they` are, &amp; _so_ does a_b.", "# Not a heading.", "1986. Done."],
)
def test_a_documents_text_stays_text_in_the_report(tmp_path, text):
    (tmp_path / "__a__.txt").write_text(text)
    result = summarize(tmp_path)
    inlines = [t.children for t in MarkdownIt().parse(result["report"]) if t.type == "inline"]
    shown = [children[0].content for children in inlines if len(children) == 1]
    assert "__a__.txt" in shown
    assert result["documents"][0]["summary"] in shown


def test_the_scanned_pages_of_a_readable_pdf_are_named(tmp_path):
    pdf = FPDF()
    pdf.set_font("helvetica")
    pdf.add_page()
    pdf.cell(text="Bees fly.")
    pdf.add_page()
    pdf.add_page()
    pdf.image(Image.new("L", (8, 8)))
    pdf.output(tmp_path / "a.pdf")
    assert "were not read: 3.\n\nBees fly." in summarize(tmp_path)["report"]


def test_a_resume_keeps_finished_files_unless_they_changed(tmp_path_factory, saver, watched):
    folder = tmp_path_factory.mktemp("in")
    write(folder, a="Ants dig.", b="Bees fly.", c="Cats purr.")
    watched.fails_on = "c"
    with pytest.raises(ValueError, match="stopped"):
        build_graph(checkpointer=saver).invoke({"paths": [str(folder)]}, THREAD)
    write(folder, b="Bees make honey.")
    watched.titles, watched.fails_on = [], None
    result = build_graph(checkpointer=saver).invoke(None, THREAD)
    assert watched.titles == ["c", "b"]
    assert [d["summary"] for d in result["documents"]] == ["Ants dig.", "Bees make honey.", "Cats purr."]


def test_a_finished_thread_summarises_only_what_is_new(tmp_path_factory, saver, watched):
    folder = tmp_path_factory.mktemp("in")
    write(folder, a="Ants dig.", b="Bees fly.")
    app = build_graph(checkpointer=saver)
    request = {"paths": ["."], "base": str(folder), "output": "report.md"}
    app.invoke(request, THREAD)
    (folder / "a.md").unlink()
    write(folder, c="Cats purr.")
    result = app.invoke(request, THREAD)
    assert watched.titles == ["a", "b", "c"]
    assert [document["path"] for document in result["documents"]] == ["b.md", "c.md"]
    assert (folder / "report.md").read_text(encoding="utf-8") == result["report"]


@pytest.mark.parametrize("paths", ["docs", []])
def test_paths_must_be_a_list(paths):
    with pytest.raises(ValueError, match="list of files or folders"):
        build_graph().invoke({"paths": paths})


STACKS = """Uma pilha guarda elementos em ordem de chegada. O último que entra é o primeiro que sai.
Empilhar coloca um valor no topo. Desempilhar devolve o valor mais recente.\n\n"""
ASIDE = "A pilha de zebras guarda o valor dos elementos no topo da pilha."


@pytest.mark.parametrize(
    ("name", "aside"),
    [
        ("a.md", f"## 3.2 - Exercícios\n\n### Fáceis\n\n{ASIDE}"),
        ("a.md", f"**Exercises:**\n\n1. {ASIDE}"),
        ("a.md", f"## Para praticar\n\n{ASIDE} Qual é o topo?"),
        ("a.md", f"Questão 2. {ASIDE}"),
        ("a.md", f"Figura 2: {ASIDE}"),
        ("a.md", f"```\n# {ASIDE}\n```"),
        ("a.txt", f"REFERÊNCIAS\n\n{ASIDE}"),
        ("a.rst", f".. figure:: a.png\n\n   {ASIDE}"),
        ("a.html", f"<figure><figcaption>{ASIDE}</figcaption></figure>"),
    ],
)
def test_what_the_document_does_not_itself_say_is_left_out(tmp_path, name, aside):
    (tmp_path / name).write_text(STACKS + aside, encoding="utf-8")
    report = summarize(tmp_path)["report"]
    assert "pilha" in report
    assert "zebras" not in report


@pytest.mark.parametrize(
    "before", ["## Exercício e saúde", "## Exercícios\n\nSome.\n\n## Usos", "## Problemas"]
)
def test_a_section_that_sets_no_tasks_is_kept(tmp_path, before):
    (tmp_path / "a.md").write_text(f"{STACKS}{before}\n\n{ASIDE}", encoding="utf-8")
    assert "zebras" in summarize(tmp_path)["report"]


def test_a_worksheet_is_summarised_from_its_exercises(tmp_path):
    (tmp_path / "a.md").write_text(f"# Exercícios\n\n{ASIDE}", encoding="utf-8")
    assert summarize(tmp_path)["documents"][0]["summary"] == ASIDE


@pytest.mark.parametrize("label", ["## 5. Conclusions\n\n", "Abstract: "])
def test_the_authors_own_summing_up_is_in_the_summary(tmp_path, label):
    finding = "Shaded apiaries yielded a third more in dry years."
    (tmp_path / "a.md").write_text(f"{(SAMPLES / 'bees.md').read_text()}\n\n{label}{finding}")
    assert finding in summarize(tmp_path)["documents"][0]["summary"]
