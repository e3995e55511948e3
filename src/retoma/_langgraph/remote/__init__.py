"""A graph on a server, behind the methods of a compiled one. It speaks through `langgraph_sdk`."""

from retoma._langgraph.remote.graph import RemoteGraph
from retoma._langgraph.remote.runs import RemoteException

__all__ = ["RemoteException", "RemoteGraph"]
