"""Determines which options a request does not apply, so that a command can refuse them."""

from collections.abc import Collection, Iterator, Sequence

from engine.schema.ensemble_methods import BAGGING
from engine.schema.exceptions import UsageError
from engine.schema.protocol import StepRequest
from engine.schema.recipe import SMOTE_METHODS, Recipe
from engine.schema.step_registry import STEPS, get_step
from engine.schema.steps.base import Step
from engine.schema.study import Study

_THRESHOLD_OPTIONS = ("threshold", "cost_ratio")


def infer_model(recipe: Recipe, steps: Sequence[Step]) -> Recipe:
    """Return `recipe` with the main model of `steps`, if it configures a model without naming it and there is one."""
    model_steps = [step for step in steps if step.models or step.is_supervised]
    configures_model = recipe.params or recipe.threshold is not None or recipe.cost_ratio is not None
    if recipe.model is None and configures_model and len(model_steps) == 1 and model_steps[0].models:
        return recipe.replace(model=model_steps[0].models[0])
    return recipe


def validate_options(requests: Sequence[StepRequest], given_names: Collection[str]) -> list[str]:
    """Raise `UsageError` if none of `requests` applies an option in `given_names`, which are external names.

    A study or a recipe file is meant to serve several steps, so the return value has a warning for each of
    their values that is not applied.
    """
    recipe_values, default_values = requests[0].recipe.to_dict(), Recipe().to_dict()
    warnings = []
    for name, reason in find_unapplied_options(requests).items():
        flag = f"--{name.replace('_', '-')}"
        if name not in given_names:
            if recipe_values.get(name) != default_values.get(name):
                warnings.append(f"The recipe's {name} has no effect {reason}.")
        elif name in Study.get_external_names():
            warnings.append(f"{flag} has no effect {reason}.")
        else:
            raise UsageError(f"{flag} does not apply {reason}. Remove it.", option=name)
    return warnings


def find_unapplied_options(requests: Sequence[StepRequest]) -> dict[str, str]:
    """Map each option that none of `requests` applies to the context in which it does not, such as "in dbscan"."""
    first_reasons, *other_reasons = (dict(_iter_unapplied_options(request)) for request in requests)
    return {
        name: reason if all(reasons[name] == reason for reasons in other_reasons) else "in any of these steps"
        for name, reason in first_reasons.items()
        if all(name in reasons for reasons in other_reasons)
    }


def drop_unapplied_options(requests: Sequence[StepRequest]) -> Recipe:
    """Return the recipe of `requests` with the defaults of the fields that none of them applies."""
    unapplied_names = find_unapplied_options(requests)
    return requests[0].recipe.with_values(
        {name: value for name, value in Recipe().to_dict().items() if name in unapplied_names}
    )


def _iter_unapplied_options(request: StepRequest) -> Iterator[tuple[str, str]]:
    """Yield (external name, context) pairs. A later pair overrides an earlier one of the same name."""
    step, recipe = get_step(request.step), request.recipe
    context = f"in {step.name}"
    if request.is_unsupervised_training:
        training_options = set(step.spec.Params.get_external_names()) - {"budget"}
        step, context = next(step for step in STEPS if recipe.model in step.models), f"with --model {recipe.model}"
        yield from ((name, context) for name in sorted(training_options - {*step.spec.Params.get_external_names()}))
    elif step.name == "train":
        yield "rename", "to a classifier"
        if recipe.model:
            yield "prefer", "with --model, which leaves no model to choose"
    elif step.name == "select":
        yield "column", "in select, which starts from every feature that --ignore does not exclude"
    elif step.name == "ensemble" and BAGGING.name in request.params.get("without", ()):
        yield from ((name, "with --without bagging") for name in ("bag", "bags"))
    yield from ((name, context) for name in step.unused_study_options)
    applied_names = set(step.recipe_options)
    if step.is_supervised:
        yield "scale", f"{context}, only in the clustering steps"
        yield from _iter_unapplied_classifier_options(step, request)
    elif recipe.model in step.models:
        applied_names |= {"model", "param"}
    applied_names.update(request.params)  # A step parameter may have the name of a recipe field.
    yield from ((name, context) for name in Recipe.get_external_names() if name not in applied_names)


def _iter_unapplied_classifier_options(step: Step, request: StepRequest) -> Iterator[tuple[str, str]]:
    study, recipe = request.study, request.recipe
    if step.requires == "labels" and study.has_external_predictions:
        yield from (
            (name, "with --scores or --predictions, which fit no model")
            for name in step.recipe_options
            if name != "threshold" or study.score_column is None
        )
    if recipe.resampling in (None, "tomek") and "ratio" not in step.spec.Params.get_external_names():
        yield "ratio", "without a --resampling method that has a target ratio"
    if recipe.resampling not in SMOTE_METHODS and step.name != "imbalance":
        yield "smote_neighbors", "without a SMOTE --resampling method"
    if step.models and recipe.model not in step.models:
        context = f"in {step.name}, which takes only a recipe whose model is {' or '.join(step.models)}"
        yield from ((name, context) for name in ("model", "param", "members", *_THRESHOLD_OPTIONS))
    for option_name, param_name in step.hyperparameter_options.items():
        if (value := request.params.get(option_name)) not in (None, recipe.params.get(param_name)):
            flag = f"--{option_name.replace('_', '-')}"
            context = f"with {flag}, which resets the threshold (--param {param_name}={value} keeps it)"
            yield from ((name, context) for name in _THRESHOLD_OPTIONS)
