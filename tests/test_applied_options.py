"""Contract: a command either applies an option or refuses it by name."""

import shlex

import pytest

from engine.schema.exceptions import UsageError
from engine.schema.protocol import RunStep, StepRequest
from engine.schema.recipe import Recipe
from engine.schema.step_registry import STEPS, get_step
from engine.schema.study import Study
from tests.support import tables
from tui.cli.command_builder import build_command
from tui.cli.flags import MemberOptions, ParsedArguments
from tui.cli.run import run
from tui.cli.train import train_model
from tui.options import filter_option_values, get_options

parametrize_steps = pytest.mark.parametrize("step", STEPS, ids=lambda step: step.name)

# The engine rejects each of these values, which shows that it read the option.
INVALID_FLAGS = ("--model nosuch", "--param nosuch=1", "--column nosuch", "--threshold 7", "--k 1000")
VALID_FLAGS = {
    "model": "--model tree",
    "param": "--param max_depth=2",
    "column": "--column x0",
    "resampling": "--resampling smote",
    "ratio": "--resampling smote --ratio 0.5",
    "smote_neighbors": "--resampling smote --smote-neighbors 3",
    "weighted": "--weighted",
    "calibration": "--calibration sigmoid",
    "threshold": "--threshold 0.3",
    "cost_ratio": "--cost-ratio 5",
    "k": "--k 2",
    "log_target": "--log-target",
}


def parse_requests(step_names, flags, source="table.csv"):
    """Parse `flags` as the command of the first of `step_names`, and return one request per step."""
    steps = [get_step(name) for name in step_names.split()]
    command = train_model if step_names == "train" else run.get_command(None, steps[0].name)
    output_flags = ["-o", "model"] if step_names == "train" else []
    raw_options = command.make_context("", [str(source), *output_flags, *shlex.split(flags)]).params
    arguments = ParsedArguments.parse(raw_options, steps[0].spec.Params, MemberOptions)
    params = filter_option_values(steps[0].spec.Params, arguments.values)
    return arguments.build_requests(steps, arguments.build_study(str(source)), params)


def test_every_recipe_option_has_a_test_value():
    assert VALID_FLAGS.keys() == {option.name for option in get_options(Recipe)}


@parametrize_steps
def test_declared_options_exist(step):
    assert set(step.recipe_options) <= set(Recipe.get_external_names())
    assert set(step.unused_study_options) <= set(Study.get_external_names())
    assert step.hyperparameter_options.keys() <= set(step.spec.Params.get_external_names())


@parametrize_steps
def test_recipe_flag_reaches_the_step_or_is_refused_by_name(step):
    for name, flags in VALID_FLAGS.items():
        try:
            request = parse_requests(step.name, flags)[0].normalize()
        except UsageError as error:
            refused_flag, _, _ = str(error).partition(" does not apply")
            assert refused_flag in flags.split()
        else:
            assert name in request.params or request.recipe.to_dict()[name] != Recipe().to_dict()[name]


@parametrize_steps
def test_invalid_recipe_value_is_never_ignored(engine, write_table, step):
    make_table = tables.make_mixed_table if "classification" in step.problem_types else tables.make_regression_table
    table = tables.make_interaction_table() if step.name == "recommend" else make_table(60)
    path, study_flags = write_table(table), "--target label --folds 2" if step.is_supervised else ""
    for flags in INVALID_FLAGS:
        name, value = flags.split()
        try:
            (request,) = parse_requests(step.name, f"{study_flags} {flags}", path)
            *_, reply = engine.client.iter_replies(RunStep, request)
        except UsageError as error:
            message = str(error)
        else:  # A leaderboard reports an invalid recipe in a finding and scores the other models.
            message = " ".join(finding.text for finding in reply.decode_response(step.name).findings)
        assert f"{name} " in message or f"'{value.partition('=')[0]}'" in message


@parametrize_steps
def test_copied_command_omits_refused_flags(step):
    recipe = Recipe("knn", {"n_neighbors": 3}, ["x0"], ratio=0.5, weighted=True, threshold=0.3, k=2)
    command = build_command(StepRequest(step.name, Study("table.csv"), recipe))
    (request,) = parse_requests(step.name, command.partition("table.csv")[2])
    assert ("--weighted" in command) == request.recipe.weighted == step.is_supervised


@pytest.mark.parametrize(
    ("step_names", "flags", "refused_flag"),
    [
        ("dbscan", "--k 3", "--k"),
        ("metrics", "--k 3", "--k"),
        ("metrics", "--ratio 0.5", "--ratio"),
        ("metrics", "--scores p --model tree", "--model"),
        ("metrics", "--predictions p --threshold 0.3", "--threshold"),
        ("tree", "--model logistic", "--model"),
        ("tree", "--depth 3 --threshold 0.3", "--threshold"),
        ("forest", "--trees 5 --cost-ratio 3", "--cost-ratio"),
        ("ensemble", "--without bagging --bags 3", "--bags"),
        ("hierarchy", "--param linkage=single", "--param"),
        ("train", "--k 3", "--k"),
        ("train", "--model tree --prefer simple", "--prefer"),
        ("train", "--model kmeans --threshold 0.2", "--threshold"),
        ("train", "--model gmm --miss-cost 5", "--miss-cost"),
        ("train", "--model isolation-forest --k 3", "--k"),
        ("train", "--model isolation-forest --rename 0=a", "--rename"),
        ("data metrics tree", "--k 3", "--k"),
    ],
)
def test_unapplied_flag_is_refused(step_names, flags, refused_flag):
    with pytest.raises(UsageError, match=f"^{refused_flag} does not apply"):
        parse_requests(step_names, flags)


@pytest.mark.parametrize(
    ("step_names", "flags", "expected_recipe"),
    [
        ("data metrics tree kmeans", "--model logistic --k 3", Recipe("logistic", k=3)),
        ("metrics", "--scores p --threshold 0.3", Recipe(threshold=0.3)),
        ("imbalance", "--ratio 0.5", Recipe(ratio=0.5)),
        ("tree", "--param max_depth=3 --depth 3 --threshold 0.3", Recipe("tree", {"max_depth": 3}, threshold=0.3)),
        ("train", "--model kmeans --k 3 --param n_init=1 --rename 0=a", Recipe("kmeans", {"n_init": 1}, k=3)),
        ("train", "--model tree --budget 5 --miss-cost 5", Recipe("tree")),
    ],
)
def test_flags_that_some_step_applies_are_accepted(step_names, flags, expected_recipe, capsys):
    assert parse_requests(step_names, flags)[0].recipe == expected_recipe
    assert capsys.readouterr().err == ""


def test_unapplied_study_option_and_recipe_file_value_give_warnings(capsys):
    (request,) = parse_requests("kmeans", """--folds 3 --seed 1 --recipe '{"model": "tree", "k": 2}'""")
    assert request.normalize().recipe == Recipe(k=2)
    assert capsys.readouterr().err.splitlines() == [
        "warning: --folds has no effect in kmeans.",
        "warning: The recipe's model has no effect in kmeans.",
    ]


@pytest.mark.parametrize(("model", "expected_params"), [("kmeans", {"param": {"max_iter": 1}}), ("logistic", {})])
def test_explore_step_takes_only_the_hyperparameters_of_its_own_model(model, expected_params):
    request = StepRequest("kmeans", Study("table.csv"), Recipe(model, {"max_iter": 1}))
    assert request.normalize().params == expected_params


@pytest.mark.parametrize(("flags", "model"), [("", "soft-vote"), ("--model stacking", "stacking")])
def test_train_takes_ensemble_members(flags, model):
    (request,) = parse_requests("train", f"{flags} --member tree,forest --member boosting")
    assert request.recipe == Recipe(model, members=[Recipe("tree"), Recipe("forest"), Recipe("boosting")])


def test_train_refuses_members_of_a_single_model():
    with pytest.raises(UsageError, match="--member does not apply to knn"):
        parse_requests("train", "--model knn --member tree,forest")
