"""Moving threads over from a LangGraph database. Only this package imports LangGraph.

source      the database, opened so that it cannot change
mirror      the user's graph rebuilt in LangGraph with no code, to learn which task is which
tasks       one pending task, as records
threads     one thread, as a journal
errors      why a source or a thread cannot be moved
"""
