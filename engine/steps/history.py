"""The `history` step: every run scored on this file, paired with the run before it and with a reference run."""

from collections.abc import Iterator

from engine import run_history
from engine.model_selection.scored_runs import RunPredictions, build_run, compare_runs, score_run
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.metrics import METRICS, VERDICT_VERBS
from engine.schema.protocol import StepRequest
from engine.schema.steps.history import HistoryEntry, Params, Result, RunComparison, ScoredRun
from engine.step_context import StepContext, StepOutput

_MIN_RUNS_FOR_WARNING = 20


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the recorded runs at once, then add the current run, and then the comparisons from newest to oldest."""
    context.is_cacheable = False
    history = run_history.load_history(context.study.source)
    yield StepOutput(Result([HistoryEntry(run) for run in history.runs]), history.findings)

    predictions = context.get_predictions()
    current = score_run(build_run(context.problem, context.study, context.recipe), predictions)
    run_history.record_run(current)
    history = run_history.load_history(context.study.source)
    runs = history.runs
    if all(run.run_id != current.run_id for run in runs):  # It cannot be recorded.
        runs = [*runs, current.replace(number=runs[-1].number + 1 if runs else 1)]
    current = next(run for run in runs if run.run_id == current.run_id)
    reference = next((run for run in runs if run.number == params.reference_number), current)
    findings = [*_report_optimism(runs, current), *history.findings]
    if params.reference_number not in (None, reference.number):
        text = f"There is no run {params.reference_number}, so the reference is the current run."
        findings.append(Finding("no-such-run", "warning", text))

    comparer = _RunComparer(context, {current.run_id: RunPredictions.create(context.problem, predictions)})
    entries = [HistoryEntry(run) for run in runs]
    for index, run in reversed(list(enumerate(runs))):
        is_compared = len(runs) - index <= params.compared_count or run in (current, reference)
        if is_compared:
            yield StepOutput(Result([*entries], current.number, reference.number), findings)
        reason = "" if is_compared else f"only the last {params.compared_count} runs are compared"
        entries[index] = HistoryEntry(
            run,
            comparer.compare(run, runs[index - 1], run, reason) if index else None,
            comparer.compare(run, reference, reference, reason) if run != reference else None,
        )
        if run != reference:
            comparer.release_predictions(run)
    result = Result(entries, current.number, reference.number)
    yield StepOutput(result, [*_report_current_run(entries[runs.index(current)]), *findings])


class _RunComparer:
    """Compares runs by their out-of-fold predictions, which are refitted unless they are cached."""

    def __init__(self, context: StepContext, predictions_by_id: dict[str, RunPredictions | str]) -> None:
        self._context = context
        self._predictions_by_id = predictions_by_id  # A string is the reason why the run has no predictions.

    def compare(self, run: ScoredRun, other: ScoredRun, metric_run: ScoredRun, reason: str) -> RunComparison:
        """Compare `run` with `other` in the metric of `metric_run`, unless there is a `reason` not to."""
        comparison = RunComparison(other.number, metric_run.metric)
        if run.study.target != other.study.target:
            reason = f"their targets differ ({run.study.target} and {other.study.target})"
        if reason:
            return comparison.replace(reason=reason)
        if isinstance(first := self._get_predictions(run), str):
            return comparison.replace(reason=first)
        if isinstance(second := self._get_predictions(other), str):
            return comparison.replace(reason=second)
        return compare_runs(first, second, comparison)

    def release_predictions(self, run: ScoredRun) -> None:
        """Free the memory of the predictions of `run`."""
        self._predictions_by_id.pop(run.run_id, None)

    def _get_predictions(self, run: ScoredRun) -> RunPredictions | str:
        if run.run_id not in self._predictions_by_id:
            self._predictions_by_id[run.run_id] = self._compute_predictions(run)
        return self._predictions_by_id[run.run_id]

    def _compute_predictions(self, run: ScoredRun) -> RunPredictions | str:
        context = self._context
        if run.digest != context.table.raw_table.digest:
            return f"run {run.number} was scored on another version of the file"
        request = StepRequest(context.step.name, run.study.replace(source=context.study.source), run.recipe)
        try:
            run_context = context.study_cache.create_context(context.job, context.step, request, context.start_time)
            return RunPredictions.create(run_context.problem, run_context.get_predictions())
        except UsageError as error:
            return f"run {run.number} cannot be refitted ({str(error).rstrip('.')})"


def _report_current_run(entry: HistoryEntry) -> Iterator[Finding]:
    run, comparison = entry.run, entry.from_previous
    if comparison and comparison.difference:
        verdict = comparison.difference.verdict
        text = (
            f"The current run, {run.number}, {VERDICT_VERBS[verdict]} run {comparison.other_number} in "
            f"{METRICS[comparison.metric].title}, on the {comparison.shared_row_count:,} rows that both scored."
        )
        yield Finding("latest-change", "good" if verdict == "better" else "info", text)


def _report_optimism(runs: list[ScoredRun], current: ScoredRun) -> Iterator[Finding]:
    run_count = sum(run.study.target == current.study.target for run in runs)
    if run_count == 1:
        yield Finding("first-run", "info", f"This is the only run so far that predicts {current.study.target}.")
        return
    text = (
        f"{formatting.format_count(run_count, 'run')} were tried. The best cross-validated score of many has "
        "optimistic bias, and up to 1 difference in 20 is significant by chance. Report the holdout score."
    )
    yield Finding("many-runs", "warning" if run_count >= _MIN_RUNS_FOR_WARNING else "info", text)
