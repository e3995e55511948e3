"""Embeddings as stored: unit vectors of little-endian doubles, so that a cosine is one dot product."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

Vector = Sequence[float]

_dot: Callable[[Vector, Vector], float] = getattr(  # sumprod came with Python 3.12
    math, "sumprod", lambda left, right: sum(map(operator.mul, left, right))
)


def unit_vectors(embeddings: Any, count: int) -> list[Vector]:
    """Check what an embedder returned for `count` texts, and scale each vector to length one."""
    try:
        vectors = [[float(number) for number in vector] for vector in embeddings]
    except (TypeError, ValueError) as error:
        raise ValueError(f"The embedder must return a list of numbers for each text: {error}.") from error
    if len(vectors) != count:
        raise ValueError(f"The embedder returned {len(vectors)} vectors for {count} texts.")
    if len({len(vector) for vector in vectors}) > 1 or not all(vectors):
        raise ValueError("The embedder returned vectors that are empty or differ in length.")
    return [_unit(vector) for vector in vectors]


def _unit(vector: Vector) -> Vector:
    length = math.hypot(*vector)
    if not math.isfinite(length):
        raise ValueError("The embedder returned a vector that holds NaN or infinity.")
    return [number / length for number in vector] if length else vector


def pack(vectors: Iterable[Vector]) -> bytes:
    return b"".join(struct.pack(f"<{len(vector)}d", *vector) for vector in vectors)


def unpack(packed: bytes, dims: int) -> Iterable[Vector]:
    return struct.iter_unpack(f"<{dims}d", packed)


def best_score(query: Vector, packed: bytes) -> float:
    """The highest cosine between `query` and the packed vectors, which have as many dimensions."""
    return max(_dot(query, vector) for vector in unpack(packed, len(query)))
