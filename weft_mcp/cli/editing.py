"""Letting the person at the terminal edit a file that is under review."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from weft_engine.errors import UsageError
from weft_engine.service.replies import ShownText
from weft_engine.util.json_data import JsonObject
from weft_mcp.cli.forms import Form, open_in_editor

EDIT_FIELDS = ("edited_content", "base_sha256")


class Draft:
    """A copy of the file as it was shown. The run writes the real one, and only if that has not changed."""

    def __init__(self, subject: ShownText) -> None:
        self._subject = subject
        self._sent = False
        # Whether an answer was refused because the file has changed.
        self.is_stale = False
        self.copy: Path | None = None

    def fill(self, form: Form) -> JsonObject:
        """Offer to edit the file, and return the fields that this adds to the answer."""
        edit = self._offer_edit(form) if self._subject["mode"] == "edit" else {}
        base = self.is_stale and form.line("If you have seen the file's changes, its base_sha256 (optional):")
        return edit | ({"base_sha256": base} if base else {})

    def _offer_edit(self, form: Form) -> JsonObject:
        if form.agrees("Open your draft again?" if self.copy else f"Edit {self._subject['path']}?"):
            self._edit()
        text = self._text()
        if text == self._subject["content"] or (self._sent and not form.agrees("Send your draft?")):
            return {}
        self._sent = True
        return {"edited_content": text}

    def discard(self) -> None:
        """Delete the copy."""
        if self.copy:
            shutil.rmtree(self.copy.parent)
            self.copy = None

    def _edit(self) -> None:
        if self.copy is None:
            self.copy = Path(tempfile.mkdtemp(prefix="weft-review-"), Path(self._subject["path"]).name)
            self.copy.write_bytes(self._subject["content"].encode())
        open_in_editor(self.copy)

    def _text(self) -> str:
        try:
            return self.copy.read_bytes().decode() if self.copy else self._subject["content"]
        except (OSError, UnicodeError) as error:
            raise UsageError(f"Your draft cannot be read: {error}.", "Save it as UTF-8.") from None
