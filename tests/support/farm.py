"""A real Temporal server, a real S3 server, and workers in network and mount namespaces of their own.

Everything listens on loopback. A worker reaches the servers only through relays, which a test can cut.
"""

import fcntl
import json
import os
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.isolation import scratch_environment
from tests.support.waits import alive, until

# With these and an endpoint, the S3 client looks for credentials nowhere else.
S3_KEYS = {"AWS_ACCESS_KEY_ID": "dummy-id", "AWS_SECRET_ACCESS_KEY": "dummy-store-secret", "AWS_REGION": "us-east-1"}
BUCKET = "weft"
WEFT = str(Path(sys.executable).with_name("weft"))


def missing_programs():
    return [name for name in ("temporal", "minio", "bwrap", "socat") if not shutil.which(name)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """A server that keeps its data in `folder`, and can be killed and started again on the same port."""

    def __init__(self, folder):
        self.folder, self.port, self.process = Path(folder), free_port(), None
        self.folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        argv, env = self.command()
        with (self.folder / "log").open("ab") as log:
            env |= {"HOME": str(self.folder), "PATH": os.environ["PATH"]}
            self.process = subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        until(self.answers, 60)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


class Temporal(Server):
    def __init__(self, folder, *, forgets=True):
        super().__init__(folder)
        self._options = [] if forgets else ["--db-filename", str(self.folder / "db")]

    def command(self):
        options = ["--headless", "--ip", "127.0.0.1", "--port", str(self.port), "--log-level", "error"]
        return ["temporal", "server", "start-dev", *options, *self._options], {}


class S3(Server):
    def command(self):
        (self.folder / "data" / BUCKET).mkdir(parents=True, exist_ok=True)
        keys = {
            "MINIO_ROOT_USER": S3_KEYS["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": S3_KEYS["AWS_SECRET_ACCESS_KEY"],
        }
        quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "1"}
        return ["minio", "server", "--address", f"127.0.0.1:{self.port}", str(self.folder / "data")], keys | quiet

    def answers(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"http://127.0.0.1:{self.port}/minio/health/cluster"):
            return True


@contextmanager
def shared_servers(folder):
    """Gives the ports of Temporal and S3. All processes that name `folder` share them, until the last one leaves."""
    folder.mkdir(exist_ok=True)
    ports, keeper = folder / "ports.json", None
    with (folder / "users").open("w") as users:
        fcntl.flock(users, fcntl.LOCK_SH)
        with (folder / "starting").open("w") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)
            if not ports.exists():
                keeper = subprocess.Popen([sys.executable, "-m", __name__, folder], cwd=Path(__file__).parents[2])
                until(ports.exists, 90)
        yield json.loads(ports.read_text())
    if keeper:
        threading.Thread(target=keeper.wait, daemon=True).start()


def _keep_servers(folder):
    with (
        tempfile.TemporaryDirectory(dir=folder) as data,
        (folder / "users").open("w") as users,
        Temporal(f"{data}/temporal") as temporal,
        S3(f"{data}/s3") as s3,
    ):
        (folder / "draft").write_text(json.dumps([temporal.port, s3.port]))
        (folder / "draft").rename(folder / "ports.json")
        fcntl.flock(users, fcntl.LOCK_EX)
        (folder / "ports.json").unlink()


def entry(temporal, s3, queue, **settings):
    """An entry of `workers` for these ports."""
    store = {"store": f"s3://{BUCKET}/{queue}", "endpoint": f"http://127.0.0.1:{s3}"}
    return {"temporal": f"127.0.0.1:{temporal}", "queue": queue, **store, **settings}


class Relay:
    """Passes the connections to `listener` on to a loopback port, unless it is cut. `tap` sees what clients send."""

    def __init__(self, listener, port, wrap=lambda client: client, tap=lambda data: None):
        self._listener, self._port, self._wrap, self._tap = listener, port, wrap, tap
        self._open, self._cut = set(), False
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._cut = True
        for each in list(self._open):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._cut = False

    def close(self):
        self.cut()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, plain):
        with suppress(OSError), plain, self._wrap(plain) as client, socket.socket() as server:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.connect(("127.0.0.1", self._port))
            self._open.add(client)
            try:
                other = {client: server, server: client}
                while not self._cut:
                    for source in select.select(list(other), [], [])[0]:
                        if not (data := source.recv(2**17)):
                            return
                        if source is client:
                            self._tap(data)
                        other[source].sendall(data)
            finally:
                self._open.remove(client)


class Worker:
    """`weft worker farm` with a home of its own. It cannot see the folders `hidden`, nor any port but its entry's.

    `model` is the URL of a stand-in for Anthropic's API, which it then reaches too, even while it is cut off. With
    `hidden=None` it has no namespaces, and so no relays to slow it down.
    """

    def __init__(self, settings, hidden, model=None, env=None, **config):
        self.home = Path(tempfile.mkdtemp(prefix="weft-worker-")).resolve()
        self._env = scratch_environment(self.home) | S3_KEYS | ({"ANTHROPIC_BASE_URL": model} if model else {})
        self._env |= env or {}
        (self.home / ".config/weft").mkdir(parents=True)
        (self.home / ".config/weft/config.json").write_text(json.dumps({"workers": {"farm": settings}, **config}))
        addresses = filter(None, [settings["temporal"], settings.get("endpoint"), model])
        self._ports = [int(address.rpartition(":")[2]) for address in addresses]
        self._relays = [Relay(_unix_listener(self.home / f"{port}.sock"), port) for port in self._ports]
        self._own_relays = self._relays[:-1] if model else self._relays
        self._hidden, self._process = hidden, None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        for relay in self._relays:
            relay.close()
        shutil.rmtree(self.home, ignore_errors=True)

    def start(self):
        listen = "socat TCP-LISTEN:{0},bind=127.0.0.1,fork,nodelay,backlog=128 UNIX-CONNECT:{0}.sock 2>/dev/null & "
        command = f"echo $$ > pid; exec {shlex.quote(WEFT)} worker farm"
        script = "".join(map(listen.format, self._ports)) + command
        hiding = [word for folder in self._hidden or () for word in ("--tmpfs", str(folder))]
        argv = ["bwrap", "--dev-bind", "/", "/", *hiding, "--unshare-net", "--cap-add", "ALL", "sh", "-c", script]
        if self._hidden is None:
            argv = ["sh", "-c", command]
        with (self.home / "log").open("wb") as log:
            self._process = subprocess.Popen(
                argv, cwd=self.home, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        return self

    @property
    def log(self):
        return (self.home / "log").read_text()

    @property
    def pid(self):
        return int((self.home / "pid").read_text())

    def ready(self):
        until(lambda: "is a worker of" in self.log or self._process.poll() is not None, 60)
        assert self._process.poll() is None, self.log
        return self

    def kill(self, number=signal.SIGKILL):
        """Signal the worker alone, and wait until all that it started has gone too."""
        if self._process.poll() is None:
            below = psutil.Process(self._process.pid).children(recursive=True)
            with suppress(OSError, ValueError):  # it has yet to start
                os.kill(self.pid, number)
                self._process.wait(30)
                until(lambda: not any(_is_its_own(each) for each in below))
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # the socats
        self._process.wait()
        (self.home / "pid").unlink(missing_ok=True)

    def cut(self):
        for relay in self._own_relays:
            relay.cut()

    def mend(self):
        for relay in self._own_relays:
            relay.mend()


def _is_its_own(process):
    with suppress(psutil.Error):
        return alive(process.pid) and process.name() != "socat"


def _unix_listener(path):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen(128)
    return listener


if __name__ == "__main__":
    _keep_servers(Path(sys.argv[1]))
