"""The modules and names that workflow code may not use because a replay would differ, and what to use instead.

These rules keep honest code deterministic. They are not a sandbox.
"""

from __future__ import annotations

_CLOCK = "differs on every replay. Use `await ctx.now()`."
_CHANCE = "differs on every replay. Use `await ctx.random()`."
_UUID = "differs on every replay. Use `await ctx.uuid()`."
_TIMER = "would not outlive the process. Use `await ctx.sleep(...)`."
_NETWORK = "would not be journaled. Use `await ctx.fetch(...)`."
_ENVIRONMENT = "may differ on replay. Use `await ctx.env.get(...)`."
_FILES = "may differ on replay. Use `await ctx.fs.read(...)`, `ctx.fs.write`, `ctx.fs.glob` or `ctx.fs.stat`."
_PROCESS = "would run again on every replay. Use `await ctx.exec([...])` or `await ctx.bash(...)`."
_THREADS = "cannot be replayed. Use `await ctx.parallel(...)`."
_PLACE = "may differ on replay. Use `ctx.run.cwd`."
_PATHS = "is not available. Use `pathlib.PurePosixPath`, and `ctx.fs` for what is on disk."
_DYNAMIC = "hides code from these checks. Write the code out, and import at the top."
_LOOP = "does not work on a workflow's loop, which is already running. Use `await`."

ALLOWED_MODULES = frozenset(
    {
        *("__future__", "abc", "annotated_types", "ast", "asyncio", "base64", "binascii", "bisect"),
        *("calendar", "cmath", "collections", "contextlib", "copy", "csv", "dataclasses", "datetime"),
        *("decimal", "difflib", "enum", "fnmatch", "fractions", "functools", "graphlib", "hashlib", "heapq"),
        *("html", "io", "ipaddress", "itertools", "json", "keyword", "math", "numbers", "operator"),
        *("pathlib", "pprint", "pydantic", "pydantic_core", "re", "shlex", "statistics", "string", "struct"),
        *("textwrap", "tomllib", "types", "typing", "typing_extensions", "unicodedata", "urllib.parse"),
        *("uuid", "weft_engine.patterns", "xml.etree.ElementTree", "zoneinfo"),
    }
)
# These packages may be imported, but of their submodules only those listed above.
_ALLOWED_ROOTS = ("weft_engine", "urllib", "xml", "xml.etree")

_PATH_METHODS = (
    "absolute chmod copy exists expanduser glob group hardlink_to is_dir is_file is_symlink iterdir lstat mkdir "
    "move open owner read_bytes read_text readlink rename replace resolve rglob rmdir samefile stat symlink_to "
    "touch unlink walk write_bytes write_text is_block_device is_char_device is_fifo is_junction is_mount is_socket"
)


def _each(advice: str, prefix: str, names: str) -> dict[str, str]:
    return {prefix + name: advice for name in names.split()}


# The longest dotted name that matches gives the advice.
FORBIDDEN = {
    **_each(_CLOCK, "", "time datetime.datetime.now datetime.datetime.utcnow datetime.datetime.today"),
    **_each(_CLOCK, "", "datetime.date.today"),
    **_each(_CHANCE, "", "random secrets os.urandom os.getpid"),
    **_each(_UUID, "uuid.", "uuid1 uuid4 uuid6 uuid7 uuid8 getnode"),
    **_each(_TIMER, "", "time.sleep threading.Timer sched signal"),
    **_each(_NETWORK, "", "socket ssl http urllib.request requests httpx httpx2 aiohttp urllib3 smtplib ftplib"),
    **_each(_NETWORK, "asyncio.", "open_connection open_unix_connection start_server start_unix_server streams"),
    **_each(_ENVIRONMENT, "", "os.environ os.environb os.getenv os.putenv platform getpass"),
    **_each(_FILES, "", "builtins.open io.open io.open_code io.FileIO glob shutil tempfile fileinput sqlite3"),
    **_each(_FILES, "os.", "listdir scandir walk stat open remove unlink rename replace mkdir makedirs rmdir"),
    **_each(_FILES, "pathlib.Path.", _PATH_METHODS),
    **_each(_FILES, "", "hashlib.file_digest xml.etree.ElementTree.parse xml.etree.ElementTree.iterparse"),
    **_each(_PATHS, "", "os.path posixpath"),
    **_each(_PLACE, "", "os.getcwd os.chdir pathlib.Path.cwd pathlib.Path.home"),
    **_each(_PROCESS, "", "subprocess pty os.system os.popen os.fork os.execv os.execvp os.kill"),
    **_each(_PROCESS, "asyncio.", "create_subprocess_exec create_subprocess_shell subprocess"),
    **_each(_THREADS, "", "threading multiprocessing concurrent asyncio.to_thread"),
    **_each(_DYNAMIC, "", "importlib builtins.eval builtins.exec builtins.compile"),
    **_each(_LOOP, "asyncio.", "run Runner new_event_loop set_event_loop"),
    **_each("has no terminal here. Use `await ctx.human.ask(...)`.", "builtins.", "input breakpoint"),
    **_each("ends no workflow. Return a value, or raise an exception.", "", "sys.exit os._exit"),
    "logging": "would not reach the run's record. Use `ctx.log(...)`.",
    "os": "may differ on replay. Use `ctx.env.get`, `ctx.fs` or `ctx.exec`; for paths, `pathlib.PurePosixPath`.",
}

_OUTSIDE = (
    "is not among the modules that a workflow may import, which are pure (the reference topic `rules` lists "
    "them). Run other code with `await ctx.exec([...])`, and import helpers relatively: `from ._name import x`."
)


def _prefixes(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


def advice_on_name(name: str) -> str | None:
    """Return why a dotted name such as `time.sleep` is forbidden and what to use instead, or `None` if it is not."""
    return next((FORBIDDEN[prefix] for prefix in _prefixes(name) if prefix in FORBIDDEN), None)


def advice_on_module(name: str) -> str | None:
    """Return why a module may not be imported and what to use instead, or `None` if it may."""
    allowed = name in _ALLOWED_ROOTS or any(prefix in ALLOWED_MODULES for prefix in _prefixes(name))
    return advice_on_name(name) or (None if allowed else _OUTSIDE)
