"""Builds a report from the responses of its steps."""

import string
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from engine.client import EngineClient
from engine.schema import formatting
from engine.schema.applied_options import drop_unapplied_options
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.metrics import METRICS
from engine.schema.protocol import (
    JobFailed,
    Progress,
    ResponseMessage,
    StepRequest,
    StepResponse,
)
from engine.schema.recipe import Recipe
from engine.schema.step_registry import EXPLORE_SECTION, get_step
from engine.schema.steps.base import Step
from engine.schema.steps.subgroups import GAP_CODE
from engine.schema.study import Study, split_derivation
from tui.cli.command_builder import build_command, build_study_arguments, join_arguments
from tui.report.step_runner import run_steps
from tui.report.step_selection import select_report_steps
from tui.views.blocks import Panel
from tui.views.static_view import build_static_view

# The steps whose first finding appears in the summary, in display order.
_SUMMARY_STEPS = (
    "final",
    "metrics",
    "compare",
    "ensemble",
    "residuals",
    "lift",
    "errors",
    "subgroups",
    "importance",
    "explain",
    "select",
    "choose-k",
    "kmeans",
    "anomaly",
)
_CANCELLED_REASON = "The report was cancelled before this step finished."
_MAX_SUMMARY_GAPS = 2  # The subgroups section has the others.
_IMPACT_FINDING_CODES = ("cost", "in-rows", "interval-coverage")


@dataclass(frozen=True)
class ReportSection:
    """The panels and findings of one step in a report."""

    step: Step
    panels: list[Panel]
    findings: list[Finding]


@dataclass(frozen=True)
class Report:
    """The step responses of a report, its setup `decisions` and the `command` that reproduces it.

    `skip_reasons` maps each step that could not run, or was cancelled, to the reason.
    """

    responses: dict[str, StepResponse[Any]]
    skip_reasons: dict[str, str]
    decisions: Sequence[str]
    command: str
    cancelled_steps: Sequence[Step] = ()

    @property
    def cancellation_finding(self) -> Finding | None:
        """The warning that names `cancelled_steps`, if there are any."""
        if not (titles := [step.title for step in self.cancelled_steps]):
            return None
        text = f"This report was cancelled, and is incomplete. Missing: {', '.join(titles)}."
        return Finding("report-cancelled", "warning", text)

    @property
    def primary_response(self) -> StepResponse[Any]:
        """The response with the most complete study summary and recipe."""
        return max(
            self.responses.values(), key=lambda response: (bool(response.recipe.model), response.step == "final")
        )

    def build_summary_findings(self) -> list[Finding]:
        """Return the main result, its warnings, its impact in rows and cost, and each main step's first finding."""
        step_names = [name for name in _SUMMARY_STEPS if name in self.responses and self.responses[name].findings]
        step_names = [name for name in step_names if name != "metrics" or "final" not in step_names]
        main_findings = [self.responses[name].findings[0] for name in step_names] or self.primary_response.findings[:1]
        key_names = ("final", "data", *step_names[:1], "subgroups", "history")
        key_responses = [self.responses[name] for name in key_names if name in self.responses]
        warnings = [
            finding for response in key_responses for finding in response.findings if finding.level == "warning"
        ]
        omitted_gaps = [finding for finding in warnings if finding.code == GAP_CODE][_MAX_SUMMARY_GAPS:]
        warnings = [finding for finding in warnings if finding not in omitted_gaps]
        impact_findings = [
            finding
            for response in key_responses
            for finding in response.findings
            if finding.code in _IMPACT_FINDING_CODES
        ]
        findings = (self.cancellation_finding, *main_findings[:1], *warnings, *impact_findings, *main_findings[1:])
        return list({finding.text: finding for finding in findings if finding}.values())

    def iter_sections(self) -> Iterator[ReportSection]:
        """Yield one section per step, with `final` first.

        A repeated finding appears once, under Data if that step has it. Leak findings appear in every section.
        """
        reported_texts = (
            {finding.text for finding in self.responses["data"].findings} if "data" in self.responses else set()
        )
        for name in sorted(self.responses, key=lambda name: name != "final"):
            step, response = get_step(name), self.responses[name]
            view = build_static_view(response, step.import_module("tui.views.steps").State())
            step_findings = view.merge_findings(response.findings)
            findings = [
                finding
                for finding in step_findings
                if name == "data" or finding.code == "leak" or finding.text not in reported_texts
            ]
            reported_texts.update(finding.text for finding in findings)
            panels = [
                panel for key, panel in view.panels.items() if key.rstrip(string.digits) not in step.unreported_panels
            ]
            yield ReportSection(step, panels, findings)


def build_report(
    client: EngineClient,
    study: Study,
    recipe: Recipe,
    step_names: Sequence[str] = (),
    params: Mapping[str, dict[str, Any]] = {},
    decisions: Sequence[str] = (),
    on_progress: Callable[[Progress], object] = lambda progress: None,
    cancel_event: threading.Event | None = None,
    *,
    all_steps: bool = False,
) -> Report:
    """Run the steps that `step_names` and `all_steps` select, and collect their responses.

    Once `cancel_event` is set, the report has only the steps that finished. If none did, `UsageError` is raised.
    """
    steps = select_report_steps(study, step_names, all_steps=all_steps)
    requests = [StepRequest(step.name, study, recipe, params.get(step.name, {})) for step in steps]
    final_replies = run_steps(client, requests, on_progress, cancel_event or threading.Event())
    outcomes = {step.name: final_replies.get(step.name) for step in steps}
    flags = [argument for name in step_names for argument in ("--step", name)]
    flags += ["--all-steps"] if all_steps else []
    responses = {
        name: reply.decode_response(name) for name, reply in outcomes.items() if isinstance(reply, ResponseMessage)
    }
    if not responses:
        raise UsageError("The report was cancelled before any step finished, so no file was written.")
    # The engine infers the task, so the default steps include those of other tasks, which it refuses at once.
    tasks = {response.study.task for response in responses.values() if response.study.task}
    skip_reasons = {
        name: reply.message if isinstance(reply, JobFailed) else _CANCELLED_REASON
        for name, reply in outcomes.items()
        if name not in responses and (step_names or tasks.issubset(get_step(name).problem_types))
    }
    option_notes = [
        f"{request.step} was run with custom options: {build_command(request)}"
        for request in requests
        if request.params and request.step in responses
    ]
    decision_sentences = [f"{text[:1].upper()}{text[1:]}." for text in decisions]
    study_arguments = build_study_arguments(study, drop_unapplied_options(requests))
    return Report(
        responses,
        skip_reasons,
        [
            *_describe_setup(study, recipe, list(responses.values())),
            *decision_sentences,
            *option_notes,
        ],
        join_arguments(["tenfold", "report", *study_arguments, *flags, "-o", "report.html"]),
        [get_step(name) for name in skip_reasons if name not in final_replies],
    )


def _describe_setup(study: Study, recipe: Recipe, responses: list[StepResponse[Any]]) -> Iterator[str]:
    """Yield sentences on the settings behind the results, whether set by the user or by default."""
    primary_response = max(responses, key=lambda response: (bool(response.study.task), bool(response.recipe.model)))
    summary = primary_response.study
    for name, expression in map(split_derivation, study.derivations):
        yield f"{name} is derived as {expression}."
    if study.row_filter:
        rows_text = formatting.format_count(summary.row_count, "row")
        yield f"Only the {summary.kept_row_count:,} of {rows_text} where {study.row_filter} are used."
    if unused_columns := [column.name for column in summary.columns if column.role in ("id", "ignored")]:
        yield f"Not used as features: {formatting.format_list(unused_columns, 12)}."
    if not any(get_step(response.step).is_supervised for response in responses):
        if any(get_step(response.step).section == EXPLORE_SECTION for response in responses):
            yield f"Columns scaled by the {study.scale} method, with seed {study.seed}."
    elif study.has_external_predictions:
        yield "The predictions are external, so every row is scored and nothing is fitted."
    else:
        if study.test_file:
            holdout = f"{study.test_file} is the holdout"
        else:
            holdout = f"{formatting.format_count(summary.holdout_count, 'row')} in the holdout"
        split_constraints = ""
        if summary.group_column:
            split_constraints += f", grouped by {summary.group_column}"
        if study.time_column:
            split_constraints += f", ordered by {study.time_column}"
        metric = METRICS[summary.metric or "auc"].title
        yield f"{holdout}; {study.fold_count}-fold cross-validation on the rest, seed {study.seed}{split_constraints}."
        if summary.task == "regression":
            yield f"{summary.target} is predicted as a number (regression), and models are ranked by {metric}."
        else:
            yield f"The positive class is {summary.format_class()}, and models are ranked by {metric}."
        default_note = "" if recipe.model else ", the default for this table"
        yield f"The recipe is {primary_response.recipe.describe()}{default_note}."
