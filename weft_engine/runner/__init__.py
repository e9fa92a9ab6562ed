"""The background processes: the runner that owns a run, and the spare, the reaper, the waker and probes."""
