"""The one read model: what a thread's journal means, for the engine and for everyone who looks on.

Nothing here runs a user's code, so all of it works without the graph. Each rule is written once, and the
engine calls the same function that a reader does. A view that predicted the engine with its own copy of a
rule would drift from it.

The engine uses these, which take the journal's own types and are light to import:

status      the words for where a thread or a task stands
rules       what is new input, which questions are open, which tasks wait, and what is next
values      the state, the output and the updates, in the shapes that callers see
configs     a checkpoint's config and metadata, and the checkpoint that a config names

The layers above the engine use these, which keep the journal's types to themselves:

views       a thread and a checkpoint, with their tasks and questions
catalog     the threads of one database: list, open, history, fork and prune
report      a thread with its attempts, effects and spending, and the `cut`: what a resume would do
timeline    the fold behind a report; `trace` extends it over the whole past, for the inspector
lazy_rows   the list that holds the rows of either
checkpoints a thread's checkpoints, with the keys that each changed
details     the input and the result of one task or effect
conversation  a thread as a chat; `messages` reads each, and `tool_errors` finds the errors among them
watched     traces that are kept up to date a few records at a time
prompts     what each call of a chat model was asked, and what it answered
replay      the `values` and `updates` that a run streamed, read from its records
"""
