"""A text input for a file path, with Tab completion."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from textual import events

from engine.schema import formatting
from tui.widgets.dialogs import InputDialog

_SCAN_TIMEOUT_SECONDS = 0.2
_MAX_LISTED_NAMES = 8
_MAX_LISTED_NAME_LENGTH = 30


@dataclass(frozen=True)
class PathCompletion:
    """The completed `text`, and a `note` on why it may be incomplete."""

    text: str
    note: str = ""


def complete_path(text: str, base_directory: Path, timeout: float = _SCAN_TIMEOUT_SECONDS) -> PathCompletion:
    """Extend `text` to the longest prefix that the matching names share, scanning for at most `timeout` seconds.

    `text` is literal but for a leading `~`, so spaces need no quotes. A directory gets a trailing slash.
    """
    if text == "~":
        return PathCompletion("~/")
    prefix = text.rpartition("/")[2]
    directory_text, names = text.removesuffix(prefix), []
    deadline = time.monotonic() + timeout
    try:
        with os.scandir(base_directory / Path(directory_text).expanduser()) as entries:
            for entry in entries:
                if time.monotonic() >= deadline:  # The names found so far may share a longer prefix than all do.
                    return PathCompletion(text, "The directory has too many entries to search. Type the whole name.")
                if entry.name.startswith(prefix) and (prefix or not entry.name.startswith(".")):
                    names.append(f"{entry.name}/" if os.path.isdir(entry) else entry.name)  # noqa: PTH112
    except OSError, RuntimeError, ValueError:
        return PathCompletion(text, f"Cannot list the directory {directory_text or base_directory}")
    if not names:
        return PathCompletion(text, f"No name starts with {prefix!r}." if prefix else "The directory is empty.")
    labels = [formatting.truncate_text(name, _MAX_LISTED_NAME_LENGTH) for name in sorted(names)]
    note = formatting.format_list(labels, _MAX_LISTED_NAMES) if len(names) > 1 else ""
    common_characters = takewhile(lambda characters: len(set(characters)) == 1, zip(*names, strict=False))
    return PathCompletion(directory_text + "".join(characters[0] for characters in common_characters), note)


class PathDialog(InputDialog):
    """An `InputDialog` in which Tab completes a path. Relative paths start at `base_directory`."""

    FOOTER_TEXT = f"tab complete  {InputDialog.FOOTER_TEXT}"

    def __init__(
        self,
        title: str,
        hint: str,
        initial_text: str,
        on_submit: Callable[[str], object],
        base_directory: Path = Path(),
    ) -> None:
        super().__init__(title, hint, initial_text, on_submit)
        self._base_directory, self._initial_hint = base_directory, hint

    async def process_key(self, event: events.Key) -> None:
        if event.key != "tab":
            await super().process_key(event)
            return
        completion = complete_path(self._input.value, self._base_directory)
        self._input.value, self._input.cursor_position = completion.text, len(completion.text)
        self._hint, self._error_message = completion.note or self._initial_hint, ""
        self.canvas.repaint()

    def _create_copy(self, text: str) -> PathDialog:
        return PathDialog(self._dialog_title, self._initial_hint, text, self._on_submit, self._base_directory)
