"""Running an agent inside a node, on copies of it and of those that it hands off to."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any

from agents import Agent, Handoff, RunConfig, Runner, RunResult, RunState, Tool, TResponseInputItem, UserError

from retoma._common.current import CURRENT
from retoma._io.drivers import Program, arun
from retoma._journal.codec import fingerprint
from retoma._running.action import Action, Call
from retoma._running.effect import EffectCall, Rules
from retoma._running.scope import Scope, is_fault
from retoma.integrations.openai_agents._models import DurableProvider, Pacing, durable_model
from retoma.integrations.openai_agents._session import RunnerSession, StoreSession
from retoma.integrations.openai_agents._tools import durable_tool
from retoma.retry import RateLimit, RetryPolicy
from retoma.retry._rules import policies

_SERVER_STATE = ("conversation_id", "previous_response_id", "auto_previous_response_id")
_ORIGINAL = "_retoma_original"


async def run_agent(
    agent: Agent[Any],
    input: str | list[TResponseInputItem] | RunState[Any],
    *,
    session: StoreSession | None = None,
    run_config: RunConfig | dict[str, Any] | None = None,
    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
    rate_limit: RateLimit | None = None,
    **options: Any,
) -> RunResult:
    """`Runner.run`, which takes the other options. A node that restarts repeats no finished call.

    `retry_policy` and `rate_limit` apply to each model call. Outside a run it is an ordinary call.
    """
    _check(agent, session, run_config, rate_limit, options)
    agent, scope = getattr(agent, _ORIGINAL, agent), CURRENT.get()
    if scope is None:
        return await Runner.run(agent, input, session=session, run_config=run_config, **options)
    twins, settings = _Twins(Pacing(policies(retry_policy), rate_limit)), run_config or {}
    config = RunConfig(**settings) if isinstance(settings, dict) else settings
    options |= {"run_config": twins.config(config), "session": session and RunnerSession(session)}
    given = None if isinstance(input, RunState) else input
    identity = fingerprint((given, session and session.session_id), lenient=True)
    try:
        return await arun(_as_effect(scope, identity, twins.agent(agent), input, options))
    finally:
        if isinstance(settings, dict) and "model_provider" not in settings:  # it was made here
            await config.model_provider.aclose()


def _check(agent: object, session: object, config: object, limit: object, options: dict[str, Any]) -> None:
    if not isinstance(agent, Agent):
        raise TypeError(f"run_agent takes an Agent of the OpenAI Agents SDK, not {type(agent).__name__}.")
    if not isinstance(config, RunConfig | dict | None):
        raise TypeError(
            f"run_config= takes a RunConfig or a dict of its settings, not {type(config).__name__}."
        )
    if not isinstance(limit, RateLimit | None):
        raise TypeError(f"rate_limit= takes a RateLimit, not {limit!r}.")
    if session is None:
        return
    if not isinstance(session, StoreSession):
        raise TypeError(
            f"run_agent takes a StoreSession, not {type(session).__name__}, to which a node that restarts "
            "would add its items again."
        )
    if mixed := [name for name in _SERVER_STATE if options.get(name) not in (None, False)]:
        raise ValueError(
            f"Agent {agent.name!r} was given both the session {session.session_id!r} and {mixed[0]}=, so the "
            "model would see its history twice. Keep the history in the session or on the server, not both."
        )


def _as_effect(
    scope: Scope, identity: str, agent: Agent[Any], input: Any, options: dict[str, Any]
) -> Program[RunResult]:
    """The effect records no result. It holds the calls of one run, whose replay rebuilds the result."""
    results: list[RunResult] = []

    async def run() -> None:
        try:
            results.append(await Runner.run(agent, input, **options))
        except UserError as error:  # which the SDK wraps around whatever a tool raises
            if error.__cause__ and not is_fault(error.__cause__):
                raise error.__cause__ from None
            raise

    action, call = Action(agent.name, None, run), EffectCall(scope, Rules(agent.name), identity)
    yield from call.perform(lambda inner: Call(action, inner, ()))
    if not results:
        inner = scope.child(call.key, agent.name, 1)
        yield from inner.guard(Call(action, inner, ()))
    return results[0]


class _Twins:
    """Makes one copy of each agent, since handoffs may form cycles."""

    def __init__(self, pacing: Pacing) -> None:
        self._pacing = pacing
        self._agents: dict[int, Agent[Any]] = {}

    def config(self, config: RunConfig) -> RunConfig:
        twin = copy(config)
        twin.model = durable_model(config.model, self._pacing)
        twin.model_provider = DurableProvider(config.model_provider, self._pacing)
        return twin

    def agent(self, agent: Agent[Any]) -> Agent[Any]:
        agent = getattr(agent, _ORIGINAL, agent)
        if known := self._agents.get(id(agent)):
            return known
        twin = self._agents[id(agent)] = copy(agent)

        async def get_mcp_tools(*args: Any, **keywords: Any) -> list[Tool]:
            return list(map(durable_tool, await agent.get_mcp_tools(*args, **keywords)))

        vars(twin).update({_ORIGINAL: agent, "get_mcp_tools": get_mcp_tools})
        twin.model = durable_model(agent.model, self._pacing)
        twin.tools = list(map(durable_tool, agent.tools))
        twin.handoffs = [
            self.agent(to) if isinstance(to, Agent) else self._handoff(to) for to in agent.handoffs
        ]
        return twin

    def _handoff(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def invoke(*args: Any) -> Agent[Any]:
            return self.agent(await handoff.on_invoke_handoff(*args))

        twin = copy(handoff)
        twin.on_invoke_handoff = invoke
        return twin
