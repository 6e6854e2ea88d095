"""Dialogs that show and edit the file reader's options."""

from engine.schema.findings import SuggestedFix
from engine.schema.study import PARSE_OPTIONS, Study, make_sheet_overrides
from tui.actions.options_form import edit_option, find_suggested_option
from tui.options import get_options
from tui.protocols import StepController
from tui.views.blocks import Span
from tui.widgets.dialogs import MenuItems, SelectDialog

_DELIMITED_ONLY_OPTIONS = ("encoding", "delimiter", "quotes", "long_rows")


def show_reader_options(screen: StepController, detected_options: dict[str, str], sheets: dict[str, str]) -> None:
    """List the reader options. `detected_options` holds the values in effect, and is empty if reading failed."""

    def edit_reader_option(name: str) -> None:
        if name == "sheet" and sheets:
            select_sheet(screen, sheets, detected_options["sheet"])
        else:
            edit_option(screen, name, detected_options.get(name))

    items: MenuItems[str] = []
    for option in get_options(Study):
        is_inapplicable = ("form" in detected_options and option.name in _DELIMITED_ONLY_OPTIONS) or (
            option.name == "sheet" and detected_options and not sheets
        )
        if option.name in PARSE_OPTIONS and not is_inapplicable:
            explicit_value = " ".join(option.format_value(screen.session.study.to_dict()[option.name]))
            value_cell = (
                Span(explicit_value[:24], "accent")
                if explicit_value
                else Span(detected_options.get(option.name, "auto")[:24], "plain")
            )
            items.append((option.name, [option.flag[2:], value_cell, Span(option.description, "muted")]))
    screen.app.push_screen(
        SelectDialog("Reader options", items, edit_reader_option, find_suggested_option(screen), wrap_column=2)
    )


def select_sheet(screen: StepController, sheets: dict[str, str], current_sheet: str) -> None:
    """Open the list of `sheets`, which maps each sheet name to a description of its size."""

    def apply_sheet(name: str) -> None:
        screen.apply_fix(
            SuggestedFix(
                f"sheet {name}", study={"sheet": name} if name == current_sheet else make_sheet_overrides(name)
            )
        )

    items: MenuItems[str] = [(name, [name, Span(size, "muted")]) for name, size in sheets.items()]
    screen.app.push_screen(SelectDialog("Which table should be opened?", items, apply_sheet, current_sheet))
