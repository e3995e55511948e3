"""retoma runs agents as state graphs, and resumes them without repeating finished work."""

from retoma._common.decoding import decode_text
from retoma._journal.codec import register_type
from retoma._langgraph import install
from retoma.budget import Budget, record_usage
from retoma.checkpoint._open import open_checkpointer
from retoma.constants import END, START
from retoma.effects import effect, idempotency_key
from retoma.errors import WaitTimeoutError
from retoma.graph import StateGraph
from retoma.retry import RateLimit, RetryPolicy
from retoma.types import Command, Send, interrupt
from retoma.waits import asleep, sleep, wait_for

__all__ = [
    "END",
    "START",
    "Budget",
    "Command",
    "RateLimit",
    "RetryPolicy",
    "Send",
    "StateGraph",
    "WaitTimeoutError",
    "asleep",
    "decode_text",
    "effect",
    "idempotency_key",
    "install",
    "interrupt",
    "open_checkpointer",
    "record_usage",
    "register_type",
    "sleep",
    "wait_for",
]
