"""Finds workflow source, bundles it for storing with a run, and executes it behind the *fence*.

The fence keeps workflow code deterministic: it refuses what would differ on replay, such as `time.time()`, and says
which `ctx` call to use instead. `rules.py` lists the rules, `source_checks.py` applies them to the source, and
`fence.py` applies them at run time.
"""
