"""Which process this is, without a system call at every commit."""

import os

pid = os.getpid()


def _after_fork() -> None:
    global pid
    pid = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
