"""A run's append-only log of events: its format, where it is stored, and how it is read and written.

`events.py` defines the events, and `state.py` *folds* them: it applies them in order to build a `RunState`. An event's
*position* is its number in the journal, from 1. A *blob* is a value that is stored beside the journal under its hash. A
*projection* is any other file of a run, such as its report, and is not needed to replay it.
"""
