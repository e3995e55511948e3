"""The OpenAI Agents SDK inside a node: model calls, function tools and the session are effects."""

from retoma.integrations._extras import needs_extra

with needs_extra("openai-agents"):
    from retoma.integrations.openai_agents._runner import run_agent
    from retoma.integrations.openai_agents._session import StoreSession

__all__ = ["StoreSession", "run_agent"]
