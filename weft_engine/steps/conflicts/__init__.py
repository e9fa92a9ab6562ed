"""Noticing that the user has changed the repository under a run, and asking what to do.

`guard.py` notices a change, such as a switch of branch, and asks about it. `outside_edits.py` finds the files that
someone else has edited. `questions.py` has the form of a `conflict` request, which landings use too.
"""
