"""Runs that recur.

schedule    the moments that an expression means in a time zone
table       the crons that servers have accepted, each with the time of its next firing
firing      making one run of each firing, and what becomes of those that were missed
"""
