"""Runs that are written to a thread first and made later, by a server or by a fleet's worker.

submitting   what is committed before a submission is acknowledged, and what is a repeat
turn         one go at a submission, and how many goes were cut off
outcomes     how it ended, read from the journal
dispatch     what is asked of whoever hands submissions to workers, and cancelling through them
"""
