"""The chunks of a run's stream that no journal holds: tokens, custom data, tasks and the like.

    feed            takes them from the engine, and encodes them for clients
    message_blocks  a message as the events of its content blocks
    subgraphs       the `lifecycle` mode
    callbacks       the `events` mode
    tape            numbers one turn's chunks, and keeps them for the followers in its own process
    table           stores them in batches, for every other process and for later

A run never waits for a client, nor for its chunks to be stored.
"""
