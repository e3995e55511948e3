"""Rules for numpy's arrays and scalars. Only rebuilding one imports numpy."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

from retoma._journal.codec.tags import Parts, Refusal, Tag


def is_numpy(cls: type) -> bool:
    numpy = sys.modules.get("numpy")
    if numpy is None or cls.__module__ != "numpy":
        return False
    return cls is numpy.ndarray or issubclass(cls, numpy.generic)


def split_numpy(value: Any) -> Parts:
    numpy = sys.modules["numpy"]
    array = numpy.asarray(value)
    if array.dtype.hasobject:
        raise Refusal(f"a numpy array of dtype {array.dtype}", "Store `array.tolist()` instead.")
    shape = list(array.shape) if array is value else None
    dtype = import_module("numpy.lib.format").dtype_to_descr(array.dtype)
    return [Tag.NUMPY.marker, dtype, shape, array.tobytes()]


def build_numpy(description: Any, shape: list[int] | None, data: bytes) -> Any:
    dtype = import_module("numpy.lib.format").descr_to_dtype(description)
    if dtype.hasobject:  # numpy would read the bytes as pointers
        raise ValueError("an array of objects is never stored")
    array = import_module("numpy").ndarray(shape or (), dtype, bytearray(data))
    return array[()] if shape is None else array
