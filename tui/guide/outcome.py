"""Evaluates a lesson's templates and checks against the responses of its runs."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import jinja2
import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.metrics import METRICS
from engine.schema.protocol import StepRequest, StepResponse
from engine.schema.step_registry import get_step
from tui.guide.lesson import Check, Lesson

# An expression raises one of these if a run is pending, or if the learner's options removed what it refers to.
_EXPRESSION_ERRORS = (jinja2.TemplateRuntimeError, ArithmeticError, LookupError, TypeError, ValueError)


class CheckResult(FrozenStruct, frozen=True):
    """`error` says why the check could not be computed; such a check has not passed."""

    text: str
    value: Any = None
    passed: bool = False
    display: str = "n/a"
    error: str | None = None


class Section(FrozenStruct, frozen=True):
    """A rendered section of the explanation. `error` says why its template could not be rendered."""

    heading: str
    paragraphs: list[str] = []
    error: str | None = None


class LessonOutcome(FrozenStruct, frozen=True):
    """A lesson's explanation and checks for one set of responses. `is_pending` is true while a run is unfinished."""

    sections: list[Section]
    checks: list[CheckResult]
    is_pending: bool = False

    @property
    def has_passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def iter_text(self) -> Iterator[str]:
        """Yield the paragraphs of the explanation and the text of the checks."""
        yield from (paragraph for section in self.sections for paragraph in section.paragraphs)
        yield from (check.text for check in self.checks)


def build_run_variables(request: StepRequest, response: StepResponse[Any], view_state: FrozenStruct) -> dict[str, Any]:
    """Return the template variables of one run: the keys of its JSON, plus `options`, `state`, `view` and `codes`."""
    view = get_step(response.step).import_module("tui.views.steps").build_view(response, view_state)
    codes = [finding.code for finding in view.merge_findings(response.findings)]
    variables = response.to_dict() | {"options": request.study, "state": view_state, "view": view, "codes": codes}
    encoded_variables = msgspec.json.encode(variables, enc_hook=list)  # A plot's coordinates can be a `range`.
    return msgspec.json.decode(encoded_variables, type=dict[str, Any])


def evaluate_lesson(
    lesson: Lesson, main_variables: Mapping[str, Any], variables_by_run: Mapping[str, Any]
) -> LessonOutcome:
    """Render the explanation and compute the checks. The arguments omit the runs that have no final response."""
    variables = {**main_variables, "runs": variables_by_run}
    for name, expression in lesson.values.items():
        try:
            variables[name] = _evaluate_expression(expression, variables)
        except _EXPRESSION_ERRORS as error:
            variables[name] = jinja2.StrictUndefined(f"values.{name}: {error}")
    explanation = lesson.explanation
    templates = {
        "Idea": explanation.idea,
        "In this run": explanation.formula,
        "When to use it": explanation.usage,
        "Try": explanation.experiment,
    }
    return LessonOutcome(
        [_render_section(heading, template, variables) for heading, template in templates.items()],
        [_compute_check(check, variables) for check in lesson.checks],
    )


def _render_section(heading: str, template: str, variables: Mapping[str, Any]) -> Section:
    try:
        text = _compile_template(template).render(variables)
    except _EXPRESSION_ERRORS as error:
        return Section(heading, error=str(error))
    return Section(heading, [" ".join(paragraph.split()) for paragraph in text.split("\n\n") if paragraph.strip()])


def _compute_check(check: Check, variables: Mapping[str, Any]) -> CheckResult:
    try:
        value = _evaluate_expression(check.value, variables)
        check_variables = {**variables, "value": value}
        passed = bool(_evaluate_expression(check.condition, check_variables))
        return CheckResult(check.text, value, passed, _compile_template(check.display).render(check_variables))
    except _EXPRESSION_ERRORS as error:
        return CheckResult(check.text, error=str(error))


def _evaluate_expression(expression: str, variables: Mapping[str, Any]) -> Any:
    value = _compile_expression(expression)(variables)
    if isinstance(value, jinja2.Undefined):
        str(value)  # Raises `UndefinedError` with the missing name.
    return value


@cache
def _compile_expression(expression: str) -> Callable[..., Any]:
    return _ENVIRONMENT.compile_expression(expression, undefined_to_none=False)


@cache
def _compile_template(template: str) -> jinja2.Template:
    return _ENVIRONMENT.from_string(template)


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return formatting.format_number(value) if isinstance(value, int | float) else str(value)


_ENVIRONMENT = jinja2.Environment(undefined=jinja2.StrictUndefined)
_ENVIRONMENT.globals |= {"sqrt": math.sqrt, "log": math.log, "exp": math.exp, "zip": zip}
_ENVIRONMENT.filters |= {
    "auto": _format_value,
    "score": "{:.3f}".format,
    "number": formatting.format_number,
    "percent": formatting.format_percent,
    "duration": formatting.format_duration,
    "names": formatting.format_list,
    "metric_title": lambda name: METRICS[name].title,
    "mean": statistics.fmean,
    "stdev": statistics.stdev,
}
