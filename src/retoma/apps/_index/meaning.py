"""The two small models of the `semantic` extra. One embeds texts, and one reads a question beside a text.

Each is named by a variable, as a model on the Hugging Face hub or as a folder. PyTorch takes seconds to
import, so nothing here imports it until a model is wanted, and a process loads each model once.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any

_SWITCH, _EMBEDDING, _RERANKING = "RETOMA_SEMANTIC", "RETOMA_EMBEDDING_MODEL", "RETOMA_RERANKING_MODEL"
_DEFAULTS = {
    _EMBEDDING: "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    _RERANKING: "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
}
_RUNTIME = "sentence_transformers"
_BATCH = 8  # texts are padded to the longest of their batch
_IN_USE = Lock()  # a tokenizer cannot serve two threads at once
_LOADED: dict[tuple[str, str], Any] = {}


class ModelUnavailable(ValueError):
    """The runtime or a model cannot be had. The message says what to do."""


def is_usual() -> bool:
    """Whether to search by meaning when nobody says: the extra is installed, and not turned off."""
    is_off = os.environ.get(_SWITCH, "").strip().casefold() in ("0", "off", "false", "no")
    return not is_off and find_spec(_RUNTIME) is not None


class Models:
    """Loads both, or raises `ModelUnavailable`. `downloading` is told the name of one that is not on disk."""

    def __init__(self, downloading: Callable[[str], None] = lambda name: None) -> None:
        if find_spec(_RUNTIME) is None:
            raise ModelUnavailable(
                "Search by meaning needs sentence-transformers: in retoma's folder, pip install '.[semantic]'"
            )
        with _IN_USE:
            self._embedder = _obtain("SentenceTransformer", _EMBEDDING, downloading)
            self._reranker = _obtain("CrossEncoder", _RERANKING, downloading)
        self.embedding = _identity(_chosen(_EMBEDDING))
        """Differs between models whose vectors cannot be compared."""

    def embed(self, texts: Sequence[str]) -> Any:
        """A float32 matrix, with a row of length one for each text."""
        with _IN_USE:
            vectors = self._embedder.encode(
                list(texts), batch_size=_BATCH, normalize_embeddings=True, show_progress_bar=False
            )
        return vectors.astype("float32")

    def relevance(self, question: str, texts: Sequence[str]) -> list[float]:
        """For each text, the log-odds that it answers the question."""
        pairs = [(question, text) for text in texts]
        with _IN_USE:
            odds = self._reranker.predict(
                pairs, batch_size=_BATCH, activation_fn=lambda logits: logits, show_progress_bar=False
            )
        return [float(value) for value in odds]


def _chosen(variable: str) -> str:
    return os.path.expanduser(os.environ.get(variable, "").strip()) or _DEFAULTS[variable]  # noqa: PTH111


def _identity(name: str) -> str:
    """A folder may be given other weights under the same name."""
    if not (folder := Path(name)).is_dir():
        return name
    newest = max((path.stat().st_mtime_ns for path in folder.iterdir()), default=0)
    return f"{folder.resolve()} {newest}"


def _obtain(kind: str, variable: str, downloading: Callable[[str], None]) -> Any:
    name = _chosen(variable)
    try:
        if (key := (kind, _identity(name))) not in _LOADED:
            _LOADED[key] = _load(kind, name, downloading)
    except Exception as error:  # the hub, the file formats and PyTorch each have errors of their own
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise ModelUnavailable(
            f"Cannot load the model {name!r}: {reason}. Set {variable} to a model on the Hugging Face hub "
            f"or to a folder that holds one, or set {_SWITCH}=0 to search by words alone."
        ) from error
    return _LOADED[key]


def _load(kind: str, name: str, downloading: Callable[[str], None]) -> Any:
    """The copy on disk comes first, so that a question needs no network and the vectors stay valid."""
    is_folder = Path(name).is_dir()
    if not is_folder and (Path(name).is_absolute() or name.startswith(".")):
        raise ValueError("there is no such folder")
    build = getattr(import_module(_RUNTIME), kind)
    try:
        with _without_bars():
            model = build(name, local_files_only=True)
    except OSError:
        if is_folder:
            raise
        downloading(name)
        model = build(name)
    if kind == "CrossEncoder" and not any("Classification" in n for n in model.config.architectures or []):
        raise ValueError("it is not a reranker")  # it was just given a random last layer
    return model


@contextmanager
def _without_bars() -> Iterator[None]:
    """A download deserves its progress bar. Reading weights from the disk, at every question, does not."""
    logging = import_module("transformers.utils.logging")
    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if had_bars:
            logging.enable_progress_bar()
