"""Who calls, and what they may do: the `auth` of a langgraph.json.

rules       what each route says of itself, and the one check that every request passes
access      what the handlers have granted one caller
gate        who calls: the operator, a user or nobody
runs        asking about a run, and telling it its user
handlers    the program's `langgraph_sdk.Auth`, and how it is called
"""

from retoma.server._users.access import OPERATOR, Access
from retoma.server._users.rules import for_any_user, for_anyone, for_operator, rule

__all__ = ["OPERATOR", "Access", "for_any_user", "for_anyone", "for_operator", "rule"]
