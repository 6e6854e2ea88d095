"""The file browser: recent files, the contents of a directory, and the sample datasets."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from engine.schema import formatting
from engine.schema.exceptions import UsageError, validate_utf8
from engine.schema.sample_datasets import SAMPLE_PREFIX, SAMPLES
from tui import bindings, history
from tui.render.lines import Line, make_segment
from tui.screens.base import CanvasScreen
from tui.views.blocks import Cell, Panel, Paragraph, Span, Table, clamp_index
from tui.widgets.layout import hsplit, vsplit
from tui.widgets.panel_grid import PanelGrid
from tui.widgets.path_dialog import PathDialog

_MAX_RECENT_FILES = 5
_TABLE_EXTENSION_PATTERN = re.compile(
    r"\.(csv|tsv|tab|txt|dat|data|xlsx?|ods|parquet|pq|jsonl?|ndjson|arff|sqlite3?|db|dta|sas7bdat|gz|bz2|xz|zip)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class BrowserEntry:
    """A path or sample name, and the cells that display it."""

    source: str
    cells: list[Cell]


class FileBrowserScreen(CanvasScreen):
    """Selects the table to open."""

    HELP = """Open a table from this directory, a recent file or a sample dataset. Tenfold detects the file format,
    shows the inferred column types and asks for the target column. The settings for a file are restored when you
    reopen it."""
    BINDINGS = [
        *bindings.create_vertical_bindings("move", "Move through the list"),
        bindings.create_binding("enter,right,l", "open", "open", "Open the file or directory"),
        bindings.create_binding("left,h,backspace", "open_parent", "up", "Go to the parent directory", "←"),
        bindings.create_binding("tab", "cycle_panel(1)", "list", "Focus the next list"),
        bindings.create_hidden_binding("shift+tab", "cycle_panel(-1)"),
        bindings.create_binding("slash", "enter_path", "type a path", "Type a path", "/"),
        bindings.create_binding("escape", "go_back", "back", "Return to the open table"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._panel_grid = PanelGrid()
        self._cursors: dict[str, int] = {}
        recent = [_build_recent_entry(saved) for saved in history.list_recent_sessions(_MAX_RECENT_FILES)]
        samples = [
            BrowserEntry(SAMPLE_PREFIX + sample.name, [sample.name, Span(sample.description, "muted")])
            for sample in SAMPLES
        ]
        guide = BrowserEntry("", ["Guide", Span("Two courses of lessons and exercises, on the samples", "muted")])
        self._entries_by_panel = {"recent": recent, "files": [], "samples": samples, "guide": [guide]}
        self._load_directory(Path())
        has_tables = any(_TABLE_EXTENSION_PATTERN.search(entry.source) for entry in self._entries_by_panel["files"])
        if recent:
            self._panel_grid.focused_panel = "recent"
        else:
            self._panel_grid.focused_panel = "files" if has_tables else "samples"

    def render_content(self, width: int, height: int) -> list[Line]:
        titles = {
            "recent": "Recent",
            "files": f"Files in {_abbreviate_path(self._directory.resolve())}",
            "samples": "Samples",
            "guide": "Learn",
        }
        panels = {}
        for name, entries in self._entries_by_panel.items():
            cursor = self._cursors.get(name, 0) if name == self._panel_grid.focused_panel else None
            table = Table([], [entry.cells for entry in entries], "<>" if name == "files" else "", cursor=cursor)
            if entries or name == "files":
                panels[name] = Panel(titles[name], [table if entries else Paragraph("No files.", "muted")])
        user_files_layout = vsplit("recent", "files")
        layout = (
            hsplit(user_files_layout, vsplit("samples", "guide"), weights=(6, 7))
            if width >= 120
            else vsplit("recent", "files", "samples", "guide")
        )
        title = [make_segment(" Tenfold  ", "accent", bold=True), make_segment("Open a table")]
        return [title, *self._panel_grid.render_page(panels, [layout], width, height - 2), []]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "go_back" or self.tenfold_app.session is not None

    def action_move(self, dx: int, dy: int) -> None:
        """Move the cursor by `dy`. A single step past the end of a list focuses the adjacent list."""
        name = self._panel_grid.focused_panel
        previous_index = self._cursors.get(name, 0)
        self._cursors[name] = clamp_index(previous_index + dy, len(self._entries_by_panel[name]))
        panel_names = [other for other, entries in self._entries_by_panel.items() if entries or other == name]
        if self._cursors[name] == previous_index and abs(dy) == 1:
            self._panel_grid.focused_panel = panel_names[clamp_index(panel_names.index(name) + dy, len(panel_names))]
        self.repaint()

    def action_cycle_panel(self, direction: int) -> None:
        """Focus the next list."""
        self._panel_grid.cycle_focus(direction)
        self.repaint()

    def action_open(self) -> None:
        """Open the file or directory."""
        name = self._panel_grid.focused_panel
        try:
            if name == "guide":
                self.action_show_guide()
            elif self._entries_by_panel[name]:
                self._open_source(self._entries_by_panel[name][self._cursors.get(name, 0)].source)
        except UsageError as error:
            self.show_message(str(error), "bad")

    def action_open_parent(self) -> None:
        """Go to the parent directory."""
        previous_directory = self._directory.resolve()
        self._open_source(str(previous_directory.parent))
        sources = [entry.source for entry in self._entries_by_panel["files"]]
        if str(previous_directory) in sources:
            self.action_move(0, sources.index(str(previous_directory)))

    def action_enter_path(self) -> None:
        """Type a path."""

        def open_path(text: str) -> None:
            path = self._directory / os.path.expanduser(text.strip())  # noqa: PTH111 (pathlib can raise)
            if not text.startswith(SAMPLE_PREFIX) and not os.path.exists(path):  # noqa: PTH110 (pathlib can raise)
                raise UsageError(f"There is no file or directory {path}.")
            self._open_source(text if text.startswith(SAMPLE_PREFIX) else str(path))

        self.app.push_screen(PathDialog("Open", "A file, a directory or sample:NAME", "", open_path, self._directory))

    def action_go_back(self) -> None:
        """Return to the open table."""
        self.app.pop_screen()

    def _open_source(self, source: str) -> None:
        if os.path.isdir(source):  # noqa: PTH112 (pathlib can raise)
            self._load_directory(Path(source))
            self._panel_grid.focused_panel = "files"
            self.repaint()
        else:
            validate_utf8(source)
            self.tenfold_app.open_table(source)

    def _load_directory(self, directory: Path) -> None:
        """List `directory`, table extensions first. Other files are listed too: the format is detected from content."""
        self._directory, self._cursors["files"] = directory, 0
        tables, subdirectories, other_files = [], [], []
        with suppress(OSError):  # An unreadable directory is shown as empty.
            for dir_entry in sorted(os.scandir(directory), key=lambda dir_entry: dir_entry.name.casefold()):
                if dir_entry.name.startswith("."):
                    continue
                if dir_entry.is_dir():
                    subdirectories.append(BrowserEntry(dir_entry.path, [Span(f"{dir_entry.name}/", 0), ""]))
                elif dir_entry.is_file():
                    size = Span(formatting.format_bytes(dir_entry.stat().st_size), "muted")
                    if _TABLE_EXTENSION_PATTERN.search(dir_entry.name):
                        tables.append(BrowserEntry(dir_entry.path, [dir_entry.name, size]))
                    else:
                        other_files.append(BrowserEntry(dir_entry.path, [Span(dir_entry.name, "muted"), size]))
        self._entries_by_panel["files"] = [*tables, *subdirectories, *other_files]


def _build_recent_entry(saved: history.SavedSession) -> BrowserEntry:
    path, target = Path(saved.source), saved.history[-1].study.target
    return BrowserEntry(
        saved.source, [path.name, f"predict {target}" if target else "", Span(_abbreviate_path(path.parent), "muted")]
    )


def _abbreviate_path(directory: Path) -> str:
    """Format `directory` relative to the home directory, keeping the last three components of a long path."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (pathlib can raise)
    display_path = "~" / directory.relative_to(home) if directory.is_relative_to(home) else directory
    return str(display_path if len(display_path.parts) <= 4 else Path("…", *display_path.parts[-3:]))
