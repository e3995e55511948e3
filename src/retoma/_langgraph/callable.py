"""A sync and an async function as one node, router or link of a chain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.base import RunnableLike
from langchain_core.runnables.config import (
    ensure_config,
    merge_configs,
    run_in_executor,
)

from retoma._langgraph.config import runtime_of
from retoma._running.action import Action
from retoma.graph._actions import NODE_PARAMETERS, injected_names, injectors, runnable_action

__all__ = ["RunnableCallable", "RunnableLike"]


class RunnableCallable(Runnable[Any, Any]):
    """Its functions are given `config`, `runtime`, `writer` and `store` by name, as a node is."""

    def __init__(
        self,
        func: Callable[..., Any] | None,
        afunc: Callable[..., Any] | None = None,
        *,
        name: str | None = None,
        tags: Sequence[str] | None = None,
        trace: bool = True,
        **kwargs: Any,
    ) -> None:
        if (either := func or afunc) is None:
            raise ValueError("RunnableCallable needs a function: func, afunc or both.")
        own_name = getattr(either, "__name__", None)
        self.name = name or (None if own_name == "<lambda>" else own_name)
        self.func, self.afunc, self.tags, self.trace, self.kwargs = func, afunc, tags, trace, kwargs
        self._wanted = injected_names(either, NODE_PARAMETERS)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if (func := self.func) is None:
            raise TypeError(
                f"No synchronous function was provided for {self.name!r}. Use ainvoke or astream."
            )

        def call(input: Any, config: RunnableConfig) -> Any:
            return func(input, **self._keywords(config, kwargs))

        if self.trace:
            return self._call_with_config(call, input, self._tagged(config))  # type: ignore[arg-type]
        return call(input, ensure_config(config))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if (afunc := self.afunc) is None:
            return await run_in_executor(config, partial(self.invoke, input, config, **kwargs))

        async def call(input: Any, config: RunnableConfig) -> Any:
            return await afunc(input, **self._keywords(config, kwargs))

        if self.trace:
            return await self._acall_with_config(call, input, self._tagged(config))  # type: ignore[arg-type]
        return await call(input, ensure_config(config))

    def _tagged(self, config: RunnableConfig | None) -> RunnableConfig:
        return merge_configs(config, {"tags": list(self.tags or ())})

    def _keywords(self, config: RunnableConfig, given: dict[str, Any]) -> dict[str, Any]:
        runtime = runtime_of(config)
        at_hand = {
            "config": config,
            "runtime": runtime,
            "writer": runtime.stream_writer,
            "store": runtime.store,
        }
        return {**{name: at_hand[name] for name in self._wanted}, **self.kwargs, **given}

    def _as_action(self, name: str) -> Action:
        """With nothing to add to its functions, a task calls them as it would any node's."""
        overridden = (type(self).invoke, type(self).ainvoke) != (
            RunnableCallable.invoke,
            RunnableCallable.ainvoke,
        )
        if self.trace or self.kwargs or overridden:
            return runnable_action(name, self)
        action = Action(name, self.func, self.afunc, inject=injectors(self._wanted))
        if getattr(self.func, "__module__", None) == "langchain.agents.factory":
            from retoma._langgraph.agent_loop import guarded  # not above, as it loads all of `prebuilt`

            action = guarded(action)
        action.is_traced = False
        return action
