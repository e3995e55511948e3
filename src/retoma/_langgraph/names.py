"""Which modules `langgraph` has under the hook, and what they hold beyond retoma's own."""

SHARED = frozenset(
    {"cache", "channels", "checkpoint", "config", "constants", "errors", "func", "graph", "managed"}
    | {"prebuilt", "pregel", "runtime", "store", "types"}
)
"""In these packages, each public module of retoma's stands for LangGraph's."""


def _from(home: str, names: str) -> dict[str, str]:
    """`home` is a module of retoma's, or with a leading dot one of this package."""
    return dict.fromkeys(names.split(), f"retoma._langgraph{home}" if home[0] == "." else f"retoma.{home}")


_ACCESSORS = _from(".config", "get_config get_store")
_CONFIGS = _from(".config", "ensure_config patch_configurable") | _from("_engine.options", "merge_configs")
_CALLABLES = _from(".callable", "RunnableCallable RunnableLike")
_PREGEL = _from(".annotations", "Pregel")
_MESSAGE_GRAPH = _from(".deprecated", "MessageGraph")
_RUN_STREAMS = _from(
    ".streams", "AsyncGraphRunStream AsyncSubgraphRunStream GraphRunStream SubgraphRunStream"
)
_TRANSFORMERS = _from(".streams", "MessagesTransformer SubgraphStatus _TasksLifecycleBase")
_STREAM_TYPES = _from(".streams", "ProtocolEvent StreamTransformer")
_STREAM_CHANNEL = _from(".streams", "StreamChannel")

ADDED: dict[str, dict[str, str]] = {
    "": {},
    "_internal": {},
    "_internal._config": _CONFIGS,
    "_internal._constants": _from(".config", "CONF CONFIG_KEY_READ CONFIG_KEY_RUNTIME CONFIG_KEY_SEND"),
    "_internal._runnable": _CALLABLES,
    "_internal._typing": _from(".annotations", "DeprecatedKwargs"),
    "config": _ACCESSORS,
    "constants": _from(".config", "CONF"),
    "errors": _from(".deprecated", "NodeInterrupt"),
    "graph": _MESSAGE_GRAPH,
    "graph.message": _MESSAGE_GRAPH | _from("graph.state", "StateGraph") | _from(".pushing", "push_message"),
    "graph.state": _from("constants", "END START"),
    "graph.ui": _from(
        ".pushing",
        "AnyUIMessage RemoveUIMessage UIMessage delete_ui_message push_ui_message ui_message_reducer",
    ),
    "prebuilt": _from(".streams", "ToolCallTransformer"),
    "prebuilt._tool_call_stream": _from(".streams", "ToolCallStream"),
    "prebuilt.chat_agent_executor": _from(
        ".agents", "Prompt StateSchemaType StructuredResponseSchema _should_bind_tools"
    ),
    "prebuilt.interrupt": _from(
        ".deprecated", "ActionRequest HumanInterrupt HumanInterruptConfig HumanResponse"
    ),
    "prebuilt.tool_node": _from(".agents", "AsyncToolCallWrapper ToolCallWithContext ToolCallWrapper"),
    "pregel": _PREGEL,
    "pregel.main": _PREGEL,
    "pregel.protocol": _from(".annotations", "PregelProtocol"),
    "pregel.remote": _from(".remote", "RemoteException RemoteGraph"),
    "pregel.types": _from(
        "types", "All CachePolicy PregelTask RetryPolicy StateSnapshot StreamMode StreamWriter"
    ),
    "runtime": _from(".config", "CONFIG_KEY_RUNTIME ServerInfo get_runtime")
    | {"BaseUser": "langgraph_sdk.auth.types"},
    "store.base": {"Embeddings": "langchain_core.embeddings"},
    "store.base.batch": _from(".batched_store", "AsyncBatchedBaseStore"),
    "store.postgres.base": _from("store.postgres", "PostgresStore"),
    "store.sqlite.base": _from("store.sqlite", "SqliteStore"),
    "stream": _RUN_STREAMS | _STREAM_CHANNEL | _STREAM_TYPES | _TRANSFORMERS,
    "stream._mux": _from(".streams", "StreamMux TransformerFactory"),
    "stream._types": _STREAM_TYPES,
    "stream.run_stream": _RUN_STREAMS,
    "stream.stream_channel": _STREAM_CHANNEL,
    "stream.transformers": _TRANSFORMERS,
    "types": _from(
        ".annotations",
        "CheckpointStreamPart CustomStreamPart DebugStreamPart MessagesStreamPart StreamPart "
        "TasksStreamPart ToolsStreamPart UpdatesStreamPart ValuesStreamPart "
        "CheckpointPayload CheckpointTask DebugPayload TaskPayload TaskResultPayload ToolsPayload",
    )
    | _from(".bulk_updates", "StateUpdate"),
    "typing": _from(".annotations", "ContextT InputT OutputT StateT StateT_co StateT_contra"),
    "utils": {},
    "utils.config": _CONFIGS | _ACCESSORS,
    "utils.runnable": _CALLABLES,
    "version": _from(".release", "__version__"),
    "warnings": _from(
        ".deprecated",
        "LangGraphDeprecatedSinceV05 LangGraphDeprecatedSinceV10 LangGraphDeprecatedSinceV11 "
        "LangGraphDeprecatedSinceV13 LangGraphDeprecationWarning",
    ),
}
"""For each module, its further names, with the module that defines each."""

INSTEAD = {
    "": "It is part of how LangGraph works inside. Use the public API, or run without retoma.install().",
    "cache": "Use InMemoryCache or SqliteCache instead.",
    "callbacks": "Use a LangChain callback handler, or read `__interrupt__` from the result instead.",
    "channels": "Use a reducer, a join or DeltaChannel instead.",
    "checkpoint": "Use InMemorySaver, SqliteSaver or PostgresSaver instead: others cannot hold its journal.",
    "checkpoint.serde": "Use retoma.register_type for a type of your own, or an EncryptedSerializer.",
    "prebuilt.tool_validator": "Use ToolNode instead, which answers invalid arguments with an error message.",
    "pregel": "Use StateGraph or @entrypoint instead.",
    "store": "Use InMemoryStore, SqliteStore or PostgresStore instead, or a subclass of BaseStore.",
    "stream": "Use astream_events(version='v2') instead, or stream with a stream_mode.",
}
"""What to say of an installed module or name that retoma does not have. The longest prefix counts."""
