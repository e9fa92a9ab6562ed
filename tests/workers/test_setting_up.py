"""The config of workers, secure connections, and the checks on what a worker returns."""

import asyncio
import json
import os
import signal
import socket
import ssl
import subprocess
from dataclasses import replace
from functools import partial

import psutil
import pytest
from platformdirs import user_config_path

from tests.support.commands import weft_fixture  # noqa: F401
from tests.support.farm import WEFT, Relay
from tests.support.project import source
from tests.support.waits import alive, until
from tests.workers.conftest import configure
from weft_engine import StepError, UsageError
from weft_engine.config.files import user_config
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.service.workers import groups
from weft_engine.workers import trees


@pytest.mark.parametrize(
    ("workers", "said"),
    [
        ({}, 'Unknown worker "farm".*weft worker farm --store'),
        ({"farms": {"store": "/store"}}, 'Did you mean "farms"'),
        ({"farm": {}}, "store"),
        ({"farm": {"store": "store"}}, "the whole path"),
        ({"farm": {"store": "/store", "temporal": "http://host"}}, "a host and a port"),
        ({"farm": {"store": "/store", "endpoint": "host:9000"}}, "as a URL"),
        ({"farm": {"store": "/store", "api_key_env": "a.key"}}, "the name of a variable"),
        ({"farm": {"store": "/store", "lost_after": "1s"}}, "2s or more"),
        ({"farm": {"store": "/store", "tls": {"cert": "a.pem"}}}, '"cert" and "key"'),
        ({"local": {"store": "/store"}}, '"local" is taken'),
    ],
)
async def test_mistakes_in_the_config_are_named_before_anything_runs(project, workers, said):
    project.configure_user(workers=workers)
    with pytest.raises(UsageError, match=said):
        await project.engine().run(source=source("return 1"), worker="farm")


async def test_a_repository_cannot_name_workers(project):
    project.configure(workers={"farm": {"store": "/store"}})
    with pytest.raises(UsageError, match="a repository may not set"):
        await project.engine().run(source=source("return 1"))


def test_the_first_remote_run_of_the_docs(ports, project, home, weft):
    argv = [WEFT, "worker", "farm", "--store", "store", "--temporal", f"127.0.0.1:{ports[0]}"]
    project.configure_user(defaults={"provider": "mock"})
    project.workflow("where", source("return [worker, (await ctx.bash('pwd')).stdout]", "worker: str = ''"))
    project.workflow("there", source("return (await ctx.bash('pwd')).stdout"))
    project.workflow("slow", source("await ctx.check('tests', exec=['sleep', '300'])"))
    with subprocess.Popen(argv, cwd=home, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert 'Added "farm"' in worker.stderr.readline()
            assert "/worktrees/" in weft.json("run", "there", "--worker", "farm")["output"]
            assert weft.json("run", "where", "--worker", "farm")["output"] == ["farm", f"{project.root}\n"]
            (group,) = asyncio.run(groups())
            assert len(group["running"]) == 1
            entry = user_config().workers["farm"]
            (home / "file").touch()
            other, unusable = asyncio.run(
                groups({name: replace(entry, store=str(home / name)) for name in ("other", "file/below")})
            )
            assert (other["running"], other["problem"]) == ([], None), "that worker could not read its jobs"
            assert "cannot be made: Not a directory" in unusable["problem"]

            # A service manager signals all of the worker's processes. That is not the check's own failure.
            run = weft.json("run", "slow", "--worker", "farm", "--detach")
            below = partial(psutil.Process(worker.pid).children, recursive=True)
            (command,) = until(lambda: [each for each in below() if each.name() == "sleep"])
            worker.send_signal(signal.SIGSTOP)  # so that it learns of both at once
            worker.terminate()
            command.terminate()
            until(lambda: not alive(command.pid))
            worker.send_signal(signal.SIGCONT)
            until(lambda: project.events(run, "step.attempted") or project.events(run, "step.ended"))
            assert not project.events(run, "step.ended")
        except BaseException:
            worker.kill()
            raise
        log = worker.stderr.read()
    assert worker.returncode == 0
    assert all(text in log for text in ("started `pwd`", "ended with exit code 0", "Stopping", "was stopped while"))
    assert asyncio.run(groups())[0]["running"] == []
    config = json.loads((user_config_path("weft") / "config.json").read_text())
    assert (config["defaults"], config["workers"]["farm"]["store"]) == ({"provider": "mock"}, str(home / "store"))


async def test_temporal_is_reached_with_tls_a_certificate_and_an_api_key(worker, project, tmp_path, weft):
    """The development server has no TLS, so a relay ends it, and sees what Temporal Cloud would."""
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    about = ["-subj", "/CN=temporal.test", "-addext", "subjectAltName=DNS:temporal.test"]
    about += ["-addext", "basicConstraints=CA:FALSE", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    subprocess.run(
        ["openssl", "req", "-x509", "-nodes", *about, "-keyout", key, "-out", cert], capture_output=True, check=True
    )
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    context.load_cert_chain(cert, key)
    context.set_alpn_protocols(["h2"])
    context.verify_mode = ssl.CERT_REQUIRED
    listener, sent = socket.create_server(("127.0.0.1", 0)), bytearray()
    port = int(worker.settings["temporal"].rpartition(":")[2])
    relay = Relay(listener, port, lambda client: context.wrap_socket(client, server_side=True), sent.extend)
    tls = {"ca": str(cert), "cert": str(cert), "key": str(key), "server_name": "temporal.test"}
    secure = worker.settings | {"temporal": f"127.0.0.1:{listener.getsockname()[1]}", "api_key_env": "CLOUD_KEY"}
    try:
        configure(project, secure | {"tls": tls})
        engine, code = project.engine(), source("return (await ctx.bash('echo secure')).stdout")
        assert "CLOUD_KEY" in (await engine.run(source=code, worker="farm")).error.message
        os.environ["CLOUD_KEY"] = "X" * 40
        assert (await engine.run(source=code, worker="farm")).output == "secure\n"
        # HTTP/2 gives an X a code of eight bits, 11111100, so forty of them are a run of one byte at some offset.
        assert any(bytes([(0xFCFC >> shift) & 0xFF]) * 39 in sent for shift in range(8))

        configure(project, secure | {"tls": tls | {"server_name": "other.test"}})
        assert "could not be trusted" in (await engine.run(source=code, worker="farm")).error.message
    finally:
        relay.close()


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("040000 tree {inner}\t..", "has the path '../file'"),
        ("040000 tree {inner}\t.GIT", "has the path '.GIT/file'"),
        ("160000 commit {absent}\tmodule", "has the path 'module'"),
        ("100644 blob {absent}\tfile", "content of a file is missing"),
        ("100644 blob {large}\tfile", "over the limit"),
    ],
)
def test_work_that_no_checkout_could_hold_is_refused(project, monkeypatch, entry, said):
    monkeypatch.setattr(trees, "LARGEST_WORK", 100)
    objects = ObjectStore.open(project.root, project.root / ".git" / "weft")

    def tree(row):
        return objects.raw().run("mktree", "--missing", stdin=row.encode()).decode().strip()

    small, large = objects.write([b"small", b"large" * 100])
    returned = tree(entry.format(inner=tree(f"100644 blob {small}\tfile"), absent="1" * 40, large=large))
    pack = objects.raw().run("pack-objects", "-q", "--stdout", stdin=f"{returned}\n".encode())
    with pytest.raises(StepError, match=said):
        trees.accept_work(objects, pack, tree(""), [returned], tree(""))
