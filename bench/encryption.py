"""The same measurement, with an encryption key set."""

from __future__ import annotations

import base64
import os

from bench import workloads
from bench.trial import Figures, Measurement, Trial


def chat(trial: Trial) -> Figures:
    return {**workloads.chat_sqlite(trial), "disk": trial.disk()}


def with_a_key(measurement: Measurement) -> Measurement:
    def measure(trial: Trial) -> Figures:
        os.environ["RETOMA_ENCRYPTION_KEYS"] = base64.b64encode(os.urandom(32)).decode()
        try:
            return measurement(trial)
        finally:
            del os.environ["RETOMA_ENCRYPTION_KEYS"]

    return measure
