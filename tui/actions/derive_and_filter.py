"""The dialogs that add, change and remove derived columns and the row filter."""

from typing import Any

from engine.schema.findings import SuggestedFix
from engine.schema.formatting import truncate_text
from engine.schema.protocol import EngineMessage, ExpressionPreview, JobFailed, PreviewExpression, StepRequest
from engine.schema.study import Study, split_derivation
from tui.protocols import StepController
from tui.views.blocks import Span
from tui.widgets.dialogs import MenuItems, SelectDialog
from tui.widgets.expression_dialog import ExpressionDialog, PreviewCallback

_FILTER_INDEX = -1
_MAX_LABEL_LENGTH = 40
_QUOTING_HINT = """Write text as 'text', and a column with spaces as "my column"."""
_DERIVE_HINT = f"""Type NAME = EXPRESSION, in SQL over one row. For example:
total = price * quantity
domain = regexp_extract(email, '@(.+)', 1)
band = CASE WHEN age < 18 THEN 'child' ELSE 'adult' END
days = date_diff('day', ordered, shipped)
{_QUOTING_HINT}"""
FILTER_HINT = f"""Type an SQL condition that is true for the rows to keep. For example:
amount > 0 AND country IN ('NO', 'SE')
age >= 18 OR age IS NULL
{_QUOTING_HINT}"""


def show_expressions(screen: StepController) -> None:
    """List the derived columns and the filter. Enter edits one, and Delete removes it."""
    study = screen.session.study
    items: MenuItems[int] = [
        (len(study.derivations), [Span("Add a column", "accent"), Span("computed from each row", "muted")]),
        (_FILTER_INDEX, [Span("Filter the rows", "accent"), study.row_filter or Span("no filter", "muted")]),
    ]
    for index, (name, expression) in enumerate(map(split_derivation, study.derivations)):
        items.append((index, [name, expression]))

    def edit_item(index: int) -> None:
        if index == _FILTER_INDEX:
            edit_filter(screen)
        else:
            _edit_derivation(screen, index)

    def remove_item(index: int) -> None:
        if index == _FILTER_INDEX:
            _apply_filter(screen, "")
        elif index < len(study.derivations):
            _remove_derivation(screen, index)

    removal = ("delete", "remove", remove_item)
    screen.app.push_screen(SelectDialog("Derive and filter", items, edit_item, wrap_column=1, secondary_action=removal))


def edit_filter(screen: StepController) -> None:
    """Open the editor of the row filter. An empty condition removes it."""
    study = screen.session.study

    def request_preview(text: str, on_reply: PreviewCallback) -> bool:
        if text.strip() or study.row_filter:
            _submit_preview(screen, study.replace(row_filter=text.strip() or None), None, on_reply)
        return bool(text.strip() or study.row_filter)

    screen.app.push_screen(
        ExpressionDialog(
            "Filter the rows",
            FILTER_HINT,
            study.row_filter or "",
            column_names=_list_column_names(screen, len(study.derivations)),
            target_note=f"It depends on the target {study.target}, so scores will describe only such rows.",
            request_preview=request_preview,
            on_accept=lambda text, preview: _apply_filter(screen, text.strip()),
        )
    )


def _apply_filter(screen: StepController, condition: str) -> None:
    label = f"filter {truncate_text(condition, _MAX_LABEL_LENGTH)}" if condition else "removed the filter"
    screen.apply_fix(SuggestedFix(label, study={"where": condition or None}))


def _edit_derivation(screen: StepController, index: int) -> None:
    """Open the editor of the derived column at `index`, or of a new one if `index` is past the last."""
    study = screen.session.study
    is_new = index == len(study.derivations)

    def request_preview(text: str, on_reply: PreviewCallback) -> bool:
        name, expression = split_derivation(text)
        if name and expression:
            _submit_preview(screen, study.with_values(_build_study_changes(study, index, text)), name, on_reply)
        return bool(name and expression)

    def apply_derivation(text: str, preview: ExpressionPreview) -> None:
        name, changes = split_derivation(text)[0], _build_study_changes(study, index, text)
        recipe_columns = screen.session.recipe.columns
        if not is_new:
            recipe_columns = _rename_item(recipe_columns, split_derivation(study.derivations[index])[0], name)
        elif recipe_columns:
            recipe_columns = [*recipe_columns, name]
        if preview.reads_target:
            changes["ignore"] = list(dict.fromkeys([*changes["ignore"], name]))
            recipe_columns = _rename_item(recipe_columns, name, None)
        label = f"{'derived' if is_new else 'changed'} {name}"
        screen.apply_fix(SuggestedFix(label, study=changes, recipe={"column": recipe_columns}))

    screen.app.push_screen(
        ExpressionDialog(
            "Add a column" if is_new else "Change a derived column",
            _DERIVE_HINT,
            "" if is_new else study.derivations[index],
            column_names=_list_column_names(screen, index),
            target_note=f"It reveals the target {study.target}, so it cannot be a feature and will be ignored. "
            "To predict it, accept it and press t.",
            request_preview=request_preview,
            on_accept=apply_derivation,
        )
    )


def _remove_derivation(screen: StepController, index: int) -> None:
    """Remove the derived column at `index`, once the engine has found that no other expression reads it."""
    study = screen.session.study
    name, changes = split_derivation(study.derivations[index])[0], _build_study_changes(study, index, None)

    def apply_removal(reply: ExpressionPreview | JobFailed) -> None:
        # If the step already fails, removing one of several invalid expressions must be possible.
        if isinstance(reply, JobFailed) and screen.session.get_status(screen.step.name) != "failed":
            screen.show_message(f"Not removed: another expression reads {name}. Change or remove that first.", "bad")
        elif screen.session.study == study:
            recipe = {"column": _rename_item(screen.session.recipe.columns, name, None)}
            screen.apply_fix(SuggestedFix(f"removed {name}", study=changes, recipe=recipe))

    _submit_preview(screen, study.with_values(changes), None, apply_removal)


def _build_study_changes(study: Study, index: int, derivation: str | None) -> dict[str, Any]:
    """Return the changes that put `derivation` at `index`, or remove that one. The column's role and type follow it."""
    inserted = [] if derivation is None else [derivation.strip()]
    changes: dict[str, Any] = {
        "derive": [*study.derivations[:index], *inserted, *study.derivations[index + 1 :]],
        "ignore": study.ignored_columns,
    }
    if index == len(study.derivations):
        return changes
    old_name, values = split_derivation(study.derivations[index])[0], study.to_dict()
    new_name = None if derivation is None else split_derivation(derivation)[0]
    role_options = ("target", "id", "group", "time", "scores", "predictions")
    changes |= {option: new_name for option in role_options if values[option] == old_name}
    changes |= {option: _rename_item(values[option], old_name, new_name) for option in ("ignore", "keep")}
    column_types = {new_name if name == old_name else name: value for name, value in study.column_types.items()}
    return changes | {"kind": {name: value for name, value in column_types.items() if name is not None}}


def _rename_item(names: list[str], old_name: str, new_name: str | None) -> list[str]:
    """Return `names` with `old_name` replaced by `new_name`, or removed if that is None."""
    return [renamed for name in names if (renamed := new_name if name == old_name else name) is not None]


def _list_column_names(screen: StepController, derivation_count: int) -> list[str]:
    """Return the columns of the file, and the first `derivation_count` derived ones."""
    summary = screen.session.summary
    derived_names = [split_derivation(derivation)[0] for derivation in screen.session.study.derivations]
    file_names = [column.name for column in summary.columns if column.name not in derived_names] if summary else []
    return [*file_names, *derived_names[:derivation_count]]


def _submit_preview(screen: StepController, study: Study, column_name: str | None, on_reply: PreviewCallback) -> None:
    app = screen.tenfold_app

    def forward_reply(reply: EngineMessage) -> None:
        if isinstance(reply, ExpressionPreview | JobFailed):
            app.call_later(on_reply, reply)

    app.client.submit(forward_reply, PreviewExpression, StepRequest("data", study), column_name)
