"""Runs jobs on other machines. It needs the `temporal` extra, so it is imported only when a step names a worker.

Temporal queues a job, delivers it to one worker, watches that worker's heartbeat and passes on a cancel. It sees only
the job's place in the store and its hash. All content travels through the store, as `messages.py` describes.

In the runner, `farm.py`, `remote_job.py`, `executor.py` and `session.py` send a job and follow it. On the other
machine, `worker.py`, `job_log.py`, `running.py` and `repositories.py` run it with the local executor.
"""
