"""Runs workflow code against its journal: the private event loop, replay and the step lifecycle.

Start with `execution.py`. These words are used throughout:

- An *execution* is one pass of the workflow's code from the top. A start, a resume and a wake each begin one.
- To *park* a run is to end its execution while it only waits. It then stays on disk and needs no process.
- To *wake* a parked run is to replay the code that it kept, because an answer or a deadline has come.
- To *resume* a run is to replay it with today's code, which may have been edited.
- A *record* is what the journal holds of one step. A step is *live* if it runs now instead of being replayed.
- A *mark* is a record that is written without waiting, such as a log line. See `Execution.mark`.
- A *tree mark* is a string that identifies the state of the repository. See `journal.outcomes.tree_of`.
- A *lane* is one asyncio task of the workflow. See `lanes.py`.
"""
