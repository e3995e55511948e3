"""Search by meaning. The real models are tried where the `semantic` extra is installed."""

import sys
from importlib.util import find_spec

import numpy
import pytest
from support.cli import Cli

from retoma.apps._documents.language import words
from retoma.apps._index import Index, meaning
from retoma.apps.ask import cyclic

HAS_EXTRA = find_spec("sentence_transformers") is not None
CAR, BREAD = "The car is parked behind the library.", "Bread is baked every morning."
WHERE = "Onde fica estacionado o automóvel?"


class Thesaurus:
    """Tiny models, which know that the words of each group mean the same."""

    groups = ({"car", "automóvel"}, {"parked", "estacionado"}, {"bread", "pão"}, {"baked"})

    def __init__(self, embedding="thesaurus"):
        self.embedding, self.embedded = embedding, []

    def vector(self, text):
        found = numpy.array([0.01, *(bool(group & set(words(text))) for group in self.groups)], "float32")
        return found / numpy.linalg.norm(found)

    def embed(self, texts):
        self.embedded += texts
        return numpy.array([self.vector(text) for text in texts])

    def relevance(self, question, texts):
        return [20 * float(self.vector(question) @ self.vector(text)) - 12 for text in texts]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RETOMA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("RETOMA_SEMANTIC")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.md").write_text(f"# One\n\n{CAR}\n\n# Two\n\n{BREAD}\n")
    return tmp_path / "in"


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setattr(meaning, "find_spec", lambda name: object())


@pytest.fixture
def models(installed, monkeypatch):
    models = Thesaurus()
    monkeypatch.setattr(meaning, "Models", lambda *_: models)
    return models


def ask(folder, question=WHERE, **input):
    return cyclic().invoke({"question": question, "folder": str(folder), **input})


def test_it_is_used_when_installed_and_can_be_turned_off(folder, models, monkeypatch):
    assert ask(folder)["answer"] == f"{CAR} [1]"
    assert ask(folder, "Who founded the library?")["outcome"] == "not_found"
    assert ask(folder, semantic=False)["outcome"] == "not_found"
    monkeypatch.setenv("RETOMA_SEMANTIC", "0")
    assert ask(folder)["outcome"] == "not_found"
    assert ask(folder, semantic=True)["outcome"] == "answered"


def test_progress_is_shown_and_only_what_changed_is_embedded(folder, models):
    def progress():
        chunks = cyclic().stream({"question": WHERE, "folder": str(folder)}, stream_mode="custom")
        return [(chunk["embedded"], chunk["total"]) for chunk in chunks if "embedded" in chunk]

    assert [progress(), progress()] == [[(0, 2), (2, 2)], []]
    (folder / "a.md").write_text(f"\n\n# One\n\n{CAR}\n\n# Two\n\nSoup is served.\n")
    assert progress() == [(0, 1), (1, 1)]
    assert [text for text in models.embedded if CAR in text] == [f"One\n{CAR}"]
    models.embedding = "another"
    assert progress() == [(0, 2), (2, 2)]


def test_a_damaged_index_gets_its_vectors_back(folder):
    with Index(folder, Thesaurus()) as index:
        index.update()
        index.close()
        index.location.write_bytes(b"not a database" * 500)
        assert CAR in index.search(WHERE)[0].text


def test_a_model_that_cannot_be_had_is_a_note_unless_it_was_asked_for(folder, installed, monkeypatch):
    monkeypatch.setenv("RETOMA_EMBEDDING_MODEL", str(folder / "gone"))
    result = ask(folder, "Where is the car parked?")
    assert result["answer"] == f"{CAR} [1]"
    assert "no such folder. Set RETOMA_EMBEDDING_MODEL" in result["notes"][0]
    with pytest.raises(ValueError, match="Cannot load the model"):
        ask(folder, semantic=True)


@pytest.mark.skipif(HAS_EXTRA, reason="the extra is installed")
def test_without_the_extra_the_option_says_what_to_install(folder):
    assert ask(folder)["notes"] == [] and "torch" not in sys.modules
    with Cli(folder.parent) as cli:
        assert "'.[semantic]'" in cli("ask", "in", WHERE, "--semantic", code=2).err


@pytest.mark.skipif(not HAS_EXTRA, reason="needs the semantic extra")
@pytest.mark.timeout(900)  # the first run downloads the models
def test_the_real_models_answer_across_languages(folder, monkeypatch):
    assert ask(folder, semantic=True)["answer"] == f"{CAR} [1]"
    assert ask(folder, "Quem ganhou a Copa do Mundo?")["outcome"] == "not_found"
    monkeypatch.setenv("RETOMA_RERANKING_MODEL", meaning._DEFAULTS["RETOMA_EMBEDDING_MODEL"])
    assert "not a reranker" in ask(folder)["notes"][0]
