"""Which steps a report can cover, and which it covers by default."""

from collections.abc import Sequence

from engine.schema.step_registry import EXPLORE_SECTION, START_SECTION, STEPS, get_step
from engine.schema.steps.base import Step
from engine.schema.study import Study

_DEFAULT_STEP_NAMES = ("data", "lift", "subgroups", "explain", "history", "final", "choose-k", "kmeans", "anomaly")


def list_unsupervised_steps() -> list[Step]:
    """Return the steps of the Start and Explore sections, which need no target."""
    return [step for step in STEPS if step.section in (START_SECTION, EXPLORE_SECTION)]


def list_all_steps(study: Study) -> list[Step]:
    """Return the steps of a full report on `study`, with the holdout evaluation last."""
    if study.target is None:
        return list_unsupervised_steps()
    fits_models = not study.has_external_predictions
    return [
        step
        for step in sorted([*STEPS, get_step("history")], key=lambda step: step.evaluates_holdout)
        if step.section == START_SECTION or step.requires == "labels" or (step.is_supervised and fits_models)
    ]


def filter_default_steps(steps: Sequence[Step]) -> list[Step]:
    """Return those of `steps` that a short report covers. Without a holdout evaluation, `metrics` gives the scores."""
    has_holdout_scores = any(step.evaluates_holdout for step in steps)
    names = _DEFAULT_STEP_NAMES if has_holdout_scores else (*_DEFAULT_STEP_NAMES, "metrics")
    return [step for step in steps if step.name in names]


def select_report_steps(study: Study, step_names: Sequence[str] = (), *, all_steps: bool = False) -> list[Step]:
    """Return the steps called `step_names`, or else those of a full report if `all_steps`, or else the default ones."""
    if step_names:
        return [get_step(name) for name in dict.fromkeys(step_names)]
    return list_all_steps(study) if all_steps else filter_default_steps(list_all_steps(study))
