"""Defining an agent as a graph of nodes over a shared state."""

from typing import TYPE_CHECKING

from retoma._common.left_out import missing_name
from retoma.constants import END, START
from retoma.graph.message import MessagesState, add_messages
from retoma.graph.state import StateGraph

__all__ = ["END", "START", "MessagesState", "StateGraph", "add_messages"]


if not TYPE_CHECKING:
    __getattr__ = missing_name(__name__)
