"""The view of the `history` step: the runs scored on a file, and the details of one."""

from collections.abc import Iterator

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.metrics import METRICS, Estimate, MetricName, Verdict
from engine.schema.protocol import StepResponse
from engine.schema.steps.history import HistoryEntry, Result, RunComparison, ScoredRun
from tui.views.blocks import Block, Cell, ColorRole, Panel, Paragraph, Span, Table, View, build_key_value_table
from tui.views.run_changes import describe_changes
from tui.views.scores import get_short_metric_title

_VERDICT_COLORS: dict[Verdict, ColorRole] = {"better": "good", "tie": "muted", "worse": "bad"}


class State(FrozenStruct, frozen=True):
    """The run under the cursor, and the notes that were edited since the response, by run number."""

    is_interactive: bool = False
    selected_number: int | None = None
    edited_notes: dict[int, str] = {}


def build_view(response: StepResponse[Result], state: State) -> View:
    """Return the table of runs, with the details of the selected one if `state` is interactive."""
    result = response.result
    if not state.is_interactive or not result.entries:
        return View({"runs": build_static_panel(result)})
    entries = [entry.replace(run=apply_edited_note(entry.run, state)) for entry in result.entries]
    index = get_selected_index(result, state)
    table = _build_compact_table(result.replace(entries=entries)).replace(cursor=index)
    previous_run = entries[index - 1].run if index else None
    return View({"runs": Panel(_format_title(result), [table]), "run": _build_run_panel(entries[index], previous_run)})


def apply_edited_note(run: ScoredRun, state: State) -> ScoredRun:
    """Return `run` with its note as edited in `state`."""
    return run.replace(note=state.edited_notes.get(run.number, run.note))


def get_selected_index(result: Result, state: State) -> int:
    """Return the index of the run under the cursor, by default the current run or else the last."""
    numbers = [entry.run.number for entry in result.entries]
    number = state.selected_number or result.current_number
    return numbers.index(number) if number in numbers else len(numbers) - 1


def build_static_panel(result: Result) -> Panel:
    """Return every run with its scores, differences and note, for text output and reports."""
    if not result.entries:
        return Panel("Runs", [Paragraph("No run has been scored on this file yet.", "muted")])
    metric, runs = _get_main_metric(result), [entry.run for entry in result.entries]
    rows: list[list[Cell]] = [
        [
            str(run.number),
            describe_changes(run, previous_run),
            _format_run_score(run, metric, formatting.format_score_with_interval(run.score, run.metric)),
            formatting.format_score(run.holdout, run.metric) if run.holdout else "",
        ]
        for run, previous_run in zip(runs, [None, *runs], strict=False)
    ]
    header = ["run", "change", f"{get_short_metric_title(metric)} (95% CI)", "holdout"]
    blocks: list[Block] = [Table(header, rows, "><>>", wrap_column=1)]
    if len(runs) > 1 and result.reference_number:
        difference_rows: list[list[Cell]] = [
            [str(entry.run.number), *map(_format_difference, (entry.from_previous, entry.from_reference))]
            for entry in result.entries
        ]
        header = ["run", "vs the run before (95% CI)", f"vs run {result.reference_number} (95% CI)"]
        blocks.append(Table(header, difference_rows, ">>>"))
    if remark_rows := [[str(entry.run.number), text] for entry in result.entries for text in _iter_remarks(entry)]:
        blocks.append(Table(["run", "notes"], remark_rows, "><", wrap_column=1))
    return Panel(_format_title(result), blocks)


def _iter_remarks(entry: HistoryEntry) -> Iterator[str]:
    """Yield the note of `entry`, and why a comparison is missing or covers only some of its rows."""
    if entry.run.note:
        yield entry.run.note
    for comparison in _list_comparisons(entry):
        if comparison.reason:
            yield f"Not compared with run {comparison.other_number}: {comparison.reason}."
        elif comparison.unshared_row_count:
            yield f"Compared with run {comparison.other_number} on {_describe_shared_rows(comparison)}."


def _build_compact_table(result: Result) -> Table:
    metric, rows, previous_run = _get_main_metric(result), list[list[Cell]](), None
    for entry in result.entries:
        run, is_current = entry.run, entry.run.number == result.current_number
        change = _get_score_change(entry.from_reference)
        difference_metric = entry.from_reference.metric if entry.from_reference else metric
        verdict = _build_verdict_cell(entry.from_reference, is_expected=run.number != result.reference_number)
        rows.append(
            [
                Span(f"{'●' if is_current else ''}{run.number}", "accent" if is_current else "muted"),
                f"{'* ' if run.note else ''}{describe_changes(run, previous_run)}",
                _format_run_score(run, metric, formatting.format_score(run.score, run.metric)),
                _build_verdict_cell(entry.from_previous, is_expected=previous_run is not None),
                verdict.replace(text=f"{_format_signed(change, difference_metric)} {verdict.text}".strip()),
                Span(formatting.format_interval(change, difference_metric), "muted"),
                formatting.format_score(run.holdout, run.metric) if run.holdout else "",
                Span(run.note, "muted"),
            ]
        )
        previous_run = run
    reference_header = f"vs run {result.reference_number or '…'}"
    header = ["", "change", get_short_metric_title(metric), "effect", reference_header, "95% CI", "holdout", "note"]
    return Table(header, rows, "><><<>><", optional_columns=[7, 6, 5], preferred_text_width=24)


def _build_run_panel(entry: HistoryEntry, previous_run: ScoredRun | None) -> Panel:
    run = entry.run
    score_text = formatting.format_score_with_interval(run.score, run.metric)
    if run.holdout:
        score_text += f"; holdout {formatting.format_score_with_interval(run.holdout, run.metric)}"
    pairs: list[tuple[str, Cell]] = [(get_short_metric_title(run.metric), score_text)]
    for comparison in _list_comparisons(entry):
        text = f"not compared: {comparison.reason}" if comparison.reason else _format_difference(comparison).text
        if comparison.difference and comparison.unshared_row_count:
            text += f", on {_describe_shared_rows(comparison)}"
        pairs.append((f"vs run {comparison.other_number}", text))
    if run.note:
        pairs.append(("note", run.note))
    pairs.append(("recipe", describe_changes(run, None)))
    return Panel(f"Run {run.number}: {describe_changes(run, previous_run)}", [build_key_value_table(*pairs)])


def _list_comparisons(entry: HistoryEntry) -> list[RunComparison]:
    return list(dict.fromkeys(filter(None, (entry.from_previous, entry.from_reference))))


def _describe_shared_rows(comparison: RunComparison) -> str:
    return f"the {comparison.shared_row_count:,} rows that both scored ({comparison.unshared_row_count:,} differ)"


def _format_title(result: Result) -> str:
    title = f"{formatting.format_count(len(result.entries), 'run')}, cross-validated"
    return f"{title}; run {result.current_number} is current" if result.current_number else title


def _get_main_metric(result: Result) -> MetricName:
    runs = [entry.run for entry in result.entries]
    return next((run for run in runs if run.number == result.reference_number), runs[-1]).metric


def _format_run_score(run: ScoredRun, main_metric: MetricName, score_text: str) -> str:
    return score_text if run.metric == main_metric else f"{get_short_metric_title(run.metric)} {score_text}"


def _get_score_change(comparison: RunComparison | None) -> Estimate | None:
    """Return the run's score minus the other's. For a loss, that is the negative of the improvement."""
    if comparison is None or comparison.difference is None:
        return None
    improvement = comparison.difference.difference
    if METRICS[comparison.metric].greater_is_better:
        return improvement
    return Estimate(-improvement.value, -improvement.high, -improvement.low)


def _format_signed(change: Estimate | None, metric: MetricName) -> str:
    text = formatting.format_score(change, metric) if change else ""
    return f"+{text}" if text and not text.startswith("-") else text


def _format_difference(comparison: RunComparison | None) -> Span:
    verdict = _build_verdict_cell(comparison, is_expected=False)
    if comparison is None or (change := _get_score_change(comparison)) is None:
        return verdict
    interval = formatting.format_interval(change, comparison.metric)
    return verdict.replace(text=f"{_format_signed(change, comparison.metric)} ({interval}) {verdict.text}")


def _build_verdict_cell(comparison: RunComparison | None, *, is_expected: bool) -> Span:
    if comparison is None:
        return Span("…" if is_expected else "", "muted")
    if comparison.difference is None:
        return Span("n/a", "muted")
    return Span(comparison.difference.verdict, _VERDICT_COLORS[comparison.difference.verdict])
