"""The engine: it runs a compiled graph, and tells the journal what happens.

`runs` takes a `RunRequest` and the thread. A `Scheduler` then repeats one step: it has the pending tasks
performed, merges their writes into the values, asks the `Agenda` what comes next, and has all that recorded.
A subgraph gets a scheduler of its own inside the same run.

Each module imports only from those in the rows above its own:

    plan, request, streams        what to run, how, and who is listening
    running, task                 one graph's live values; one node's turn, and its phases
    state, results, agenda        the rules of reducers, of what a node may return, and of edges
    loading, drift, leftovers     from the journal back to live tasks, on code that may have changed
    recorder, changes, mutations  from live tasks and values to records
    events, perform, scheduler    what streams are told; one task from start to end; the step loop
    editing, subgraphs, runs      the ways in
"""
