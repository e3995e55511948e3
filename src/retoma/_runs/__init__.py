"""The one way to accept work that is run later, for the server, the fleet and the command line.

The journal is the truth about a run: whether it has begun, how far it got, and how it ended. A run gets there
as a *submission*, of which a thread has at most one open. One that must wait for that place waits in the
*queue*, which needs no lease. Whatever else a row of the queue says is a copy of the journal, which anyone
may bring up to date. So the two are never reconciled, and nobody waits for them to agree.

request      what a caller asks for; `graphs` has the names that it uses
submitting   writing a request to the journal, and what is a repeat
turn         one go at a run
crashes      what becomes of a run whose process keeps dying
outcomes     how a run ended
streaming    the chunks of its stream that no journal holds; `plain` makes JSON of them
waiting      what a dispatcher makes of a thread that waits, and cancelling a wait
waker        continuing paused threads when their time or their event comes; `alarms` says which to look at

The local dispatcher, which is a server's:

queue        the runs that it has accepted; `queued_run` is one of them, and `tables` has their schema
notices      what webhooks are still to be told
shelf        those that have long to wait: scheduled, asleep, or behind one that sleeps
admission    whether a thread can take a run, and copying how one ended to its row
assistants   graphs with saved settings; `settings` lays a run's own over them
rollback     taking a thread back to before a run
expiry       threads whose time to live is up
local        which runs to begin, and taking over from a dead server
backlog      the order of those that wait for room
shares       each user's part of the room; `user` is how a run sees its user
metrics      what Prometheus is told
carrier      seeing one run through
crons        runs that recur
live         a run that this process is seeing through

The dispatcher of a fleet. It refuses a busy thread, so its runs go straight to the journal:

remote       submitting, waiting and cancelling, through Temporal
worker       when a worker keeps a run apart, and when it gives up
"""
