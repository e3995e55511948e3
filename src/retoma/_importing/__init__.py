"""Moving threads and memories over from a LangGraph database. Only this package imports LangGraph.

unhooked    the real LangGraph, beside a target that has the import hook
source      the database, opened so that it cannot change
mirror      the user's graph rebuilt in LangGraph with no code, to learn which task is which
tasks       one pending task, as records
threads     one thread, as a journal
items       the long-term store, as rows of ours
errors      why a source or a thread cannot be moved
"""
