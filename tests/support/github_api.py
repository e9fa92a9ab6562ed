"""A stand-in for GitHub's REST API on loopback, in front of a real bare repository.

Each request and each reply is checked against GitHub's OpenAPI description, and what breaks it is listed in `faults`.
The refusals that the description does not spell out, such as of a line outside the diff, follow GitHub's documentation.
"""

import json
import re
import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from jsonschema import Draft4Validator

from tests.support.standin import Handler, StandIn

TOKEN, APP_TOKEN, READ_TOKEN = "ghp_a-persons-token", "ghs_an-apps-token", "ghp_a-token-that-only-reads"
_STATUS = {"A": "added", "D": "removed", "R": "renamed"}


def _with_nulls(node):
    """OpenAPI 3.0 has `nullable`, where JSON Schema has a type."""
    if node.get("nullable") is True:
        return {"anyOf": [{name: value for name, value in node.items() if name != "nullable"}, {"type": "null"}]}
    return node


@cache
def description():
    file = Path(__file__).parents[1] / "github" / "openapi" / "api.github.com.json"
    return json.loads(file.read_text(), object_hook=_with_nulls)


def _resolved(node):
    while "$ref" in node:
        kind, name = node["$ref"].split("/")[2:]
        node = description()["components"][kind][name]
    return node


def _errors(schema, value):
    validator = Draft4Validator({"allOf": [schema], "components": description()["components"]})
    return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(value)]


def _filled(schema, given):
    """`given`, with a blank for each field that the schema requires and that it lacks."""
    schema = _resolved(schema)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return None if given is None and choices[-1] == {"type": "null"} else _filled(choices[0], given)
    if schema.get("type") == "array":
        return [_filled(schema["items"], item) for item in given or ()]
    if schema.get("type") == "object":
        names, given = [*schema.get("required", ()), *(given or ())], given or {}
        return {name: _filled(schema["properties"].get(name, {}), given.get(name)) for name in names}
    blank = {"string": "", "integer": 0, "boolean": False}.get(schema.get("type"))
    return schema.get("enum", [blank])[0] if given is None else given


@dataclass
class Request:
    method: str
    path: str
    query: dict
    token: str | None
    body: dict | None


class Refusal(Exception):
    def __init__(self, status, message, headers=None, **fields):
        self.reply = (
            status,
            {"message": message, "documentation_url": "https://docs.github.com/rest", **fields},
            headers,
        )


class GitHubStandIn(StandIn):
    """Serves octo/app. `before` and `after` hold functions of a request, which may raise `Refusal` or `ConnectionError`."""

    def __init__(self, bare, page_size=100):
        super().__init__(_Handler, None)
        self.bare, self.page_size = bare, page_size
        self.pulls, self.reviews, self.faults, self.before, self.after = {}, [], [], [], []
        self.issues, self.comments = [], []

    def git(self, *arguments):
        return subprocess.run(["git", "-C", self.bare, *arguments], capture_output=True, text=True).stdout

    def sent(self, method):
        return [request for request in self.requests if request.method == method]

    def open(self, ref, title="A change", body=None, base="main", fork=False):
        """Open a pull request whose head is whatever `ref` names."""
        number = len(self.pulls) + 1
        self.pulls[number] = {"ref": ref, "title": title, "body": body, "base": base, "fork": fork, "state": "open"}
        return number

    def serve(self, request):
        """Return the status, the body and the headers of the reply."""
        self.requests.append(request)
        path = re.sub(r"^/repos/[^/]+/[^/]+", "/repos/{owner}/{repo}", request.path)
        path = re.sub(r"/(pull|issue)s/\d+", r"/\1s/{\1_number}", path)
        operation = description()["paths"][path][request.method.lower()]
        self._check(operation, request)
        try:
            for hook in list(self.before):
                hook(request)
            status, body, headers = self._route(request)
            for hook in list(self.after):
                hook(request)
        except Refusal as refusal:
            status, body, headers = refusal.reply
        # The description leaves out most refusals that any operation can give. Those have its `basic-error`.
        response = _resolved(operation["responses"].get(str(status), {"$ref": "#/components/responses/forbidden"}))
        schema = response["content"]["application/json"]["schema"]
        body = _filled(schema, body)
        self.faults += _errors(schema, body)
        return status, body, headers

    def _check(self, operation, request):
        parameters = {each["name"]: each["schema"] for each in map(_resolved, operation.get("parameters", ()))}
        for name, value in request.query.items():
            self.faults += _errors(parameters[name], int(value) if value.isdigit() else value)
        if request.method == "POST":
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            self.faults += _errors(schema | {"additionalProperties": False}, request.body)

    def _route(self, request):
        if request.token not in (None, TOKEN, APP_TOKEN, READ_TOKEN):
            raise Refusal(401, "Bad credentials")
        if not request.token and (request.method == "POST" or request.path == "/user"):
            raise Refusal(401, "Requires authentication")
        if (request.token, request.method) == (READ_TOKEN, "POST") or (request.token, request.path) == (
            APP_TOKEN,
            "/user",
        ):
            raise Refusal(403, "Resource not accessible by integration")
        user = {"login": "ci[bot]", "type": "Bot"} if request.token == APP_TOKEN else {"login": "octo", "type": "User"}
        if request.path == "/user":
            return 200, user, None
        if found := re.fullmatch(r"/repos/octo/app/issues(?:/(\d+)/comments)?", request.path):
            return self._issues(request, found[1] and int(found[1]), user)
        found = re.fullmatch(r"/repos/octo/app/pulls(?:/(\d+)(/files|/reviews)?)?", request.path)
        if not found or (found[1] and int(found[1]) not in self.pulls):
            raise Refusal(404, "Not Found")
        number = found[1] and int(found[1])
        if request.method == "POST":
            return (
                (200, self._review(number, request.body, user), None)
                if number
                else (201, self._create(request.body), None)
            )
        if not number:
            branch = f"refs/heads/{request.query['head'].partition(':')[2]}"
            return self._page(request, [self._pull(n) for n, pull in self.pulls.items() if pull["ref"] == branch])
        if found[2] == "/reviews":
            return self._page(
                request, [review for review in self.reviews if review["pull_request_url"] == self._url(number)]
            )
        return self._page(request, self._files(number)) if found[2] else (200, self._pull(number), None)

    def _issues(self, request, number, user):
        """List or add issues or, with a `number`, the comments on one."""
        if number and number > len(self.issues):
            raise Refusal(404, "Not Found")
        url = f"https://github.com/octo/app/issues/{number or len(self.issues) + 1}"
        if request.method == "GET":
            state, since = request.query.get("state", "open"), request.query.get("since", "")
            issues = [each for each in self.issues if state in ("all", each["state"]) and each["updated_at"] >= since]
            return self._page(request, [c for c in self.comments if c["issue_url"] == url] if number else issues)
        if len(request.body.get("title", "")) > 256 or len(request.body["body"]) > 65536:
            raise Refusal(422, "Validation Failed")
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        made = request.body | {"user": user, "created_at": now, "updated_at": now}
        if number:
            self.comments.append(made | {"issue_url": url, "html_url": f"{url}#issuecomment-{len(self.comments) + 1}"})
        else:
            self.issues.append(made | {"number": len(self.issues) + 1, "state": "open", "html_url": url})
        return 201, (self.comments if number else self.issues)[-1], None

    def _page(self, request, items):
        size, page = min(int(request.query.get("per_page", 30)), self.page_size), int(request.query.get("page", 1))
        link = {"link": f'<{self.url}{request.path}?per_page={size}&page={page + 1}>; rel="next"'}
        return 200, items[size * (page - 1) : size * page], link if len(items) > size * page else None

    def _url(self, number):
        return f"https://github.com/octo/app/pull/{number}"

    def _pull(self, number):
        pull = self.pulls[number]
        head, base = self.git("rev-parse", pull["ref"], pull["base"]).split()
        return {name: pull[name] for name in ("title", "body", "state")} | {
            "number": number,
            "html_url": self._url(number),
            "head": {"sha": head, "repo": {"id": 1 + pull["fork"]}},
            "base": {"sha": base, "ref": pull["base"], "repo": {"id": 1}},
        }

    def _files(self, number, commit=None):
        span, files = f"{self.pulls[number]['base']}...{commit or self.pulls[number]['ref']}", []
        patches = re.split(r"(?m)^diff --git ", self.git("diff", "-M", span))[1:]
        rows = re.findall(
            r"(\w)\d*\0(?:(?<=\d\0)[^\0]*\0)?([^\0]*)\0", self.git("diff", "-M", "-z", "--name-status", span)
        )
        for (code, name), patch in zip(rows, patches, strict=True):
            hunks = {"patch": patch[patch.index("\n@@ ") + 1 :]} if "\n@@ " in patch else {}
            files.append({"filename": name, "status": _STATUS.get(code, "modified"), **hunks})
        return files

    def _review(self, number, asked, user):
        def refuse(reason):
            raise Refusal(422, "Unprocessable Entity", errors=[reason])

        if not asked.get("body"):
            refuse("Body required")
        if any(len(each["body"]) > 65536 for each in (asked, *asked["comments"])):
            refuse("Body is too long (maximum is 65536 characters)")
        if asked["commit_id"] not in self.git("rev-list", self.pulls[number]["ref"]):
            refuse("The commitOID is not part of the pull request")
        patches = {file["filename"]: file.get("patch", "") for file in self._files(number, asked["commit_id"])}
        for comment in asked["comments"]:
            if comment["path"] not in patches:
                refuse("Path could not be resolved")
            hunks = re.findall(r"(?m)^@@ \S+ \+(\d+)(?:,(\d+))?", patches[comment["path"]])
            ends = {comment.get("start_line", comment["line"]), comment["line"]}
            if not any(ends <= set(range(int(first), int(first) + int(size or 1))) for first, size in hunks):
                refuse("Line could not be resolved")
            if comment.get("start_line", 0) >= comment["line"]:
                refuse("Start line must precede the end line")
        link = f"{self._url(number)}#pullrequestreview-{len(self.reviews) + 1}"
        made = {"user": user, "body": asked["body"], "state": "COMMENTED", "commit_id": asked["commit_id"]}
        self.reviews.append(made | {"html_url": link, "pull_request_url": self._url(number)})
        return self.reviews[-1]

    def _create(self, asked):
        def refuse(**error):
            raise Refusal(422, "Validation Failed", errors=[{"resource": "PullRequest", "code": "custom", **error}])

        ref = f"refs/heads/{asked['head'].rpartition(':')[2]}"
        for name, branch in (("head", ref), ("base", f"refs/heads/{asked['base']}")):
            if not self.git("show-ref", branch):
                refuse(field=name, code="invalid")
        if not self.git("rev-list", f"{asked['base']}..{ref}"):
            refuse(message=f"No commits between {asked['base']} and {asked['head']}")
        if any((pull["ref"], pull["state"]) == (ref, "open") for pull in self.pulls.values()):
            refuse(message=f"A pull request already exists for {asked['head']}.")
        if not 0 < len(asked["title"]) <= 256 or len(asked["body"]) > 65536:
            refuse(message="The title or the body is too long")
        return self._pull(self.open(ref, asked["title"], asked["body"], asked["base"]))


class _Handler(Handler):
    def do_GET(self):
        url, size = urlsplit(self.path), int(self.headers.get("content-length") or 0)
        token = self.headers.get("authorization", "").removeprefix("Bearer ") or None
        body = json.loads(self.rfile.read(size)) if size else None
        request = Request(self.command, url.path.removeprefix("/api/v3"), dict(parse_qsl(url.query)), token, body)
        try:
            self._json(*self.server.serve(request))
        except ConnectionError:
            self.close_connection = True
        except Exception as error:
            self.server.faults.append(repr(error))
            self._json(400, {"message": repr(error)})

    do_POST = do_GET
