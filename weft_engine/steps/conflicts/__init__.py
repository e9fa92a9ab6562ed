"""Noticing that the user has changed the repository under a run, and asking what to do.

`branch_guard.py` asks when the user has switched branch, or changed what else an effect assumes, such as HEAD or the
staged changes. `outside_edits.py` finds the files that someone else has edited. `questions.py` has the form of a
`conflict` request, which landings use too.
"""
