"""Builds what a conversation opens with: the folder, the attached files, and the earlier conversation.

The folder and the files must be within the project, and allowed by the user's deny rules.
"""

from __future__ import annotations

import asyncio
import base64
import json
import os
import re
from dataclasses import replace
from pathlib import Path

from weft_engine.config.deny_rules import DenyRules
from weft_engine.errors import StepError, UsageError
from weft_engine.providers.host import HOST
from weft_engine.providers.protocol import AgentRequest, Capability, Media, Observer
from weft_engine.providers.routing import Route
from weft_engine.replay.step import LiveStep
from weft_engine.steps.agents.follow_up import FollowUp
from weft_engine.util import limits
from weft_engine.util.paths import project_path

# The kinds of file that vendors take other than as text, by their first bytes.
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")


def require_support(route: Route, request: AgentRequest) -> None:
    """Raise `UsageError` if the provider would ignore a part of the request."""
    if not (request.tools or request.folder or request.media):
        return
    needs: list[tuple[object, Capability, str]] = [
        (request.tools, "tools", "tools="),
        (request.folder, "cwd", "cwd="),
        (request.media, "media", "an image or a PDF in attach="),
    ]
    for given, capability, option in needs:
        if given and capability not in route.provider.capabilities:
            raise UsageError(f"The provider {route.name} cannot take {option}.", "Leave it out, or use another.")


async def opening_of(
    live: LiveStep, route: Route, request: AgentRequest, follow_up: FollowUp | None, observer: Observer
) -> tuple[AgentRequest, str]:
    """Return the request as the provider gets it, and the text to put before its prompt in a new conversation."""
    if request.attach or request.folder:
        request = await asyncio.to_thread(_with_files, request, by_name=route.name == HOST)
        require_support(route, request)
    if not follow_up or (request := follow_up.link(live, route, request)).after:
        return request, ""
    observer.caveat(follow_up.caveat(live))
    return request, await follow_up.rebuilt(live.journal)


def _with_files(request: AgentRequest, *, by_name: bool) -> AgentRequest:
    """Return `request` with its `folder` checked and its attachments read. This blocks.

    Text goes into the prompt, and images and PDFs into `media`. With `by_name`, the prompt only names the files.
    """
    denied = request.deny_rules()
    if request.folder:
        folder = _locate(request.folder, denied, "cwd")
        if not (denied.copy / folder).is_dir():
            raise StepError(f"cwd: {request.folder} is not a folder.", "Give a path from the project's root.")
        request = replace(request, folder="" if folder == "." else folder)
    parts, media = [request.prompt], []
    for given in request.attach:
        name = _locate(given, denied, "attach")
        # A worktree lacks most files that git ignores, such as a screenshot that a test has made.
        path = next((path for root in (denied.copy, denied.project) if (path := root / name).exists()), None)
        data = _read(given, path)
        kind = next((kind for kind, start in _SIGNATURES.items() if re.match(start, data)), None)
        if by_name:
            parts.append(f"Look at the attached file {path}.")
        elif kind:
            media.append(Media(name, kind, base64.b64encode(data).decode()))
            parts.append(f"<attachment path={json.dumps(name)} type={json.dumps(kind)}/>")
        else:
            text = _text(given, data).replace("</attachment", "<\\/attachment")
            parts.append(f"<attachment path={json.dumps(name)}>\n{text}\n</attachment>")
    prompt = "\n\n".join(parts)
    if (size := len(prompt) + sum(len(one.data) for one in media)) > limits.ATTACHMENTS:
        raise StepError(f"attach: The files come to {size:,} bytes, over the limit of {limits.ATTACHMENTS:,}.")
    return replace(request, prompt=prompt, media=tuple(media))


def _locate(given: str, denied: DenyRules, option: str) -> str:
    """Return the path from the project's root, with links followed. Fail the step if the agent may not read it."""
    name = os.path.relpath(given, denied.project) if Path(given).is_absolute() else given
    for root in (denied.copy, denied.project):
        denied.require("Read", str(root / name))
        if project_path(root, name) is None and (root == denied.copy or not (denied.copy / name).exists()):
            raise StepError(f"{option}: {given} is outside the project's files.", "Use a path within the repository.")
    return Path(os.path.realpath(denied.copy / name)).relative_to(denied.copy).as_posix()


def _read(given: str, path: Path | None) -> bytes:
    if not (path and path.is_file()):
        raise StepError(f"attach: {given} is not a file.", "Give a path from the project's root.")
    if (size := path.stat().st_size) > limits.ATTACHMENT:
        raise StepError(
            f"attach: {given} is {size:,} bytes, over the limit of {limits.ATTACHMENT:,}.",
            "Make it smaller, or name it in the prompt for the agent to read.",
        )
    try:
        return path.read_bytes()
    except PermissionError as error:
        raise StepError(f"attach: {given} cannot be read: {error.strerror}.") from None


def _text(given: str, data: bytes) -> str:
    text = data.decode("utf-16" if data.startswith(_UTF_16) else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise StepError(f"attach: {given} is not text, an image or a PDF.", "Images may be PNG, JPEG, GIF or WebP.")
    return text.replace("\r\n", "\n")
