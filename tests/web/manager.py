"""A real `weft ui`, and a program's way to it."""

import asyncio
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx2

from tests.support.fork_server import forked
from tests.support.project import source


class Manager:
    def __init__(self, project, *options, env=None, program=None):
        self.project = project
        argv = [program or forked("weft"), "ui", *(options or ("--port", "0", "--no-open"))]
        self.process = subprocess.Popen(argv, cwd=project.root, env=env, stdout=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().strip()
        self.origin, _, self.token = self.address.partition("/?token=")
        self.http = httpx2.Client(base_url=self.origin, headers={"Authorization": f"Bearer {self.token}"}, timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        self.process.communicate(timeout=30)

    def call(self, method, path, body=None, status=200, **options):
        response = self.http.request(method, path, json=body, **options)
        assert response.status_code == status, response.text
        return response.json()

    def get(self, path, status=200):
        return self.call("GET", path, status=status)

    def act(self, run_id, verb, status=200, **body):
        return self.call("POST", f"/api/runs/{run_id}/{verb}", body, status)

    def html(self, path, status=200):
        response = self.http.get(path)
        assert response.status_code == status, response.text
        return response.text

    def record(self, body=None, *, name=None, input=None, **parts):
        """A run's id. It is made in this process, which spares it a runner's start."""
        if body and name:
            self.project.workflow(name, source(body, **parts))
        code = None if name else source(body, **parts)
        return self.engine(lambda engine: engine.run(name, input=input, source=code)).run_id

    def engine(self, work):
        with ThreadPoolExecutor() as pool:  # Playwright keeps an event loop running in this thread
            return pool.submit(lambda: asyncio.run(work(self.project.engine()))).result()

    def directory(self, run_id):
        return self.project.directory({"run_id": run_id})

    def events(self, run_id, kind=None):
        return self.project.events({"run_id": run_id}, kind)

    def answers(self, run_id):
        return [event["value"] for event in self.events(run_id, "request.answered")]

    def damage(self, run_id):
        journal = self.directory(run_id) / "journal.jsonl"
        first, _, *rest = journal.read_bytes().splitlines(keepends=True)
        journal.write_bytes(b"".join([first, b"?\n", *rest]))

    def reset(self, commit):
        """As new, so that the next test needs no server of its own."""
        self.project.__exit__()
        shutil.rmtree(self.project.root / ".git/weft/runs", ignore_errors=True)
        self.project.git("reset", "-q", "--hard", commit)
        self.project.git("clean", "-qfdx")


def messages(response):
    """Those of an event stream that have data."""
    fields = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = json.loads(value) if name in ("id", "data") else value
            continue
        if "data" in fields:
            yield fields
        fields = {}
