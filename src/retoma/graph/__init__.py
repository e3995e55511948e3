"""Defining an agent as a graph of nodes over a shared state."""

from retoma.constants import END, START
from retoma.graph.message import MessagesState, add_messages
from retoma.graph.state import StateGraph

__all__ = ["END", "START", "MessagesState", "StateGraph", "add_messages"]
