"""Which modules `langgraph` has under the hook, and what they hold beyond retoma's own."""

SHARED = frozenset(
    {"cache", "channels", "checkpoint", "config", "constants", "errors", "func", "graph", "managed"}
    | {"prebuilt", "pregel", "runtime", "store", "types"}
)
"""In these packages, each public module of retoma's stands for LangGraph's."""


def _from(home: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), home)


_KEYS = _from("_langgraph.config", "CONF CONFIG_KEY_READ CONFIG_KEY_RUNTIME CONFIG_KEY_SEND")
_ACCESSORS = _from("_langgraph.config", "get_config get_store")
_CONFIGS = _from("_langgraph.config", "ensure_config patch_configurable")
_CALLABLES = _from("_langgraph.callable", "RunnableCallable RunnableLike")
_STREAMS = "_langgraph.streams"

ADDED: dict[str, dict[str, str]] = {
    "": {},
    "_internal": {},
    "_internal._config": _CONFIGS,
    "_internal._constants": _KEYS,
    "_internal._runnable": _CALLABLES,
    "_internal._typing": _from("_langgraph.annotations", "DeprecatedKwargs"),
    "config": _ACCESSORS,
    "constants": _from("_langgraph.config", "CONF"),
    "prebuilt": _from(_STREAMS, "ToolCallTransformer"),
    "prebuilt.chat_agent_executor": _from(
        "_langgraph.agents", "Prompt StateSchemaType StructuredResponseSchema _should_bind_tools"
    ),
    "prebuilt.tool_node": _from(
        "_langgraph.agents", "AsyncToolCallWrapper ToolCallWithContext ToolCallWrapper"
    ),
    "pregel": _from("_langgraph.annotations", "Pregel"),
    "stream": _from(_STREAMS, "StreamTransformer"),
    "stream.run_stream": _from(_STREAMS, "AsyncSubgraphRunStream SubgraphRunStream"),
    "stream.stream_channel": _from(_STREAMS, "StreamChannel"),
    "stream.transformers": _from(_STREAMS, "SubgraphStatus _TasksLifecycleBase"),
    "typing": _from("_langgraph.annotations", "ContextT InputT OutputT StateT"),
    "utils": {},
    "utils.config": _CONFIGS | _ACCESSORS,
    "utils.runnable": _CALLABLES,
}
"""For each module, its further names, with the module of retoma that defines each."""

LEFT_OUT: dict[str, str] = {}
"""Modules that retoma does not have, with what to use instead."""
