"""The portfolio, its planning and the ensemble selection, with tasks that run in this process."""

import time

import numpy as np
import pytest
from scipy.special import softmax

from engine.automl import portfolio, refit, scored_folds, trials
from engine.automl.cost_model import CostModel
from engine.automl.ensemble_selection import select_ensemble, select_members
from engine.automl.portfolio_search import PortfolioSearch
from engine.automl.search import AutoMLSearch
from engine.automl.selection_loss import SelectionLoss
from engine.automl.time_budget import FinalFit, TimeBudget
from engine.models import registry
from engine.persistence.model_export import make_saving_fold
from engine.runtime.disk_cache import DiskCache
from engine.runtime.job import Job
from engine.runtime.scheduler import Scheduler
from engine.schema.recipe import Recipe
from engine.schema.steps.improve import Params
from engine.schema.study import Study
from engine.step_context import StudyCache
from engine.tables.sources import SourceCache
from engine.training import cross_validation
from tests.support import tables
from tests.support.inline_pool import InlinePool


@pytest.fixture
def make_problem(write_table):
    def build_problem(table, **options):
        study = Study(str(write_table(table)), target="label").with_values(options)
        return StudyCache(SourceCache()).get_problem(study)

    return build_problem


@pytest.fixture
def job(tmp_path):
    cache = DiskCache(tmp_path / "cache")
    (scheduler := Scheduler(cache, InlinePool(cache))).start()
    return Job(1, scheduler, lambda _: None)


def list_configurations(problem, *names):
    configurations = portfolio.list_configurations(problem, Recipe(), prefer_simple=True)
    return [configuration for configuration in configurations if configuration.name in names or not names]


def make_trial(problem, responses, configuration=None):
    """Return a trial whose folds predict `responses`, which has a rows × outputs array of the table per size."""
    configuration = configuration or list_configurations(problem)[0]
    method = "value" if problem.is_regression else "probability"
    results_by_fold = [
        [
            cross_validation.FoldResult(
                fold.index, fold.test_indices, response[fold.test_indices], method, 1, 0, [], False
            )
            for response in responses
        ]
        for fold in (shared_fold.value for shared_fold in problem.folds)
    ]
    plan = trials.build_plan(configuration, None, configuration.size)
    return trials.build_trial(problem, plan, results_by_fold, SelectionLoss(problem, Recipe()))


@pytest.mark.parametrize("is_regression", [False, True])
def test_configurations_are_valid_recipes_that_store_no_rows(make_problem, is_regression):
    table = tables.make_mixed_table(1600)
    problem = make_problem(table.assign(label=np.exp(table.x0)) if is_regression else table)
    configurations = list_configurations(problem)
    names = [configuration.name for configuration in configurations]
    assert len(set(names)) == len(names)
    assert any(configuration.log_target for configuration in configurations) == is_regression
    for configuration in configurations:
        assert not configuration.parents or set(configuration.parents) & set(names)
        assert not registry.FAMILIES[configuration.model].stores_training_rows
        cross_validation.build_fit_spec(problem, Recipe(configuration.model, configuration.params))


def test_boosting_replaces_unavailable_lightgbm(make_problem, monkeypatch):
    problem = make_problem(tables.make_mixed_table(100))
    assert not list_configurations(problem, "boosting")
    monkeypatch.delitem(registry.FAMILIES, "lightgbm")
    models = {configuration.model for configuration in list_configurations(problem)}
    assert models & {"boosting", "lightgbm"} == {"boosting"}


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_selection_averages_independent_errors_within_cost_limit(make_problem, unit):
    table = tables.make_regression_table(600)
    problem, rng = make_problem(table.assign(label=table.label * unit)), np.random.default_rng(0)
    first, second, biased = (
        make_trial(problem, [(problem.y + unit * rng.normal(bias, 1, 600))[:, None]]) for bias in (0, 0, 20)
    )
    costs, loss_function = {biased: 1, first: 5, second: 3}, SelectionLoss(problem, Recipe())
    selection = select_ensemble(costs, loss_function)
    assert set(selection.trials) == {first, second}
    assert selection.weights[0] < 1.3 * selection.weights[1]
    assert select_ensemble(costs, loss_function, max_cost=7).trials == [second]


def test_temperature_sharpens_underconfident_vote(make_problem):
    problem, rng = make_problem(tables.make_mixed_table(600, class_count=3)), np.random.default_rng(0)
    # The calibrated probabilities are the softmax of the sum of the two scores.
    scores = [np.eye(3)[problem.y] + rng.normal(size=(600, 3)) for _ in range(2)]
    members = [make_trial(problem, [softmax(score, axis=1)]) for score in scores]
    vote = select_ensemble(dict.fromkeys(members, 1), SelectionLoss(problem, Recipe())).build_vote(Recipe())
    assert 0.4 < vote.recipe.params["temperature"] < 0.6


def test_child_trains_longer_if_its_parent_had_not_converged(make_problem):
    problem = make_problem(tables.make_regression_table(100))
    root, child = list_configurations(problem, "lightgbm", "lightgbm-slow")
    converged, unconverged = (
        make_trial(problem, [problem.y[:, None] + error for error in errors], root)
        for errors in ([9, 8, 7, 6, 5, 6, 7, 8, 9, 10], range(10, 0, -1))
    )
    assert converged.optimal_size < converged.member.params["n_estimators"] < root.size < unconverged.optimal_size
    short_sizes, long_sizes = (trials.get_size_range(child, parent, problem) for parent in (converged, unconverged))
    assert short_sizes[-1] < long_sizes[-1] == child.size
    rates = [trials.build_plan(child, converged, size).member.params["learning_rate"] for size in (60, 120)]
    assert rates[0] == pytest.approx(2 * rates[1], rel=0.05)


def test_unconverged_parent_favors_a_larger_child_over_a_regularized_one(make_problem):
    problem = make_problem(tables.make_regression_table(500))
    root, regularized, larger = list_configurations(problem, "mlp", "mlp-sparse", "mlp-wide")
    size_count = len(trials.build_plan(root, None, root.size).list_sizes())
    converged, unconverged = (
        make_trial(problem, [problem.y[:, None] + error for error in errors], root)
        for errors in (range(1, size_count + 1), range(size_count, 0, -1))
    )
    assert trials.compute_underfit_factor(larger, converged) == 1
    assert trials.compute_underfit_factor(regularized, unconverged) < 1
    assert trials.compute_underfit_factor(larger, unconverged) > 1


def test_selection_keeps_a_runner_up_that_is_close_to_the_best(make_problem):
    problem = make_problem(tables.make_regression_table(100))
    best, close, distant = (make_trial(problem, [problem.y[:, None] + error]) for error in (1, 1.01, 1.1))
    assert select_members([distant, close, best], SelectionLoss(problem, Recipe())).trials == [best, close]


def test_measured_times_correct_estimates_of_every_model(make_problem):
    cost_model = CostModel(make_problem(tables.make_mixed_table(100)), [])
    cost_model.record_fit("slow", 1, 6)
    cost_model.record_fit("fast", 1, 2)
    corrections = [cost_model.get_correction(model) for model in ("slow", "fast", "unseen")]
    assert corrections == pytest.approx([6, 2, 4], rel=0.1)


def test_continuous_features_cost_lightgbm_more_than_indicators(make_problem):
    table = tables.make_noise_table(300, 60)
    indicators = (table.drop(columns="label") > 0).astype(int).assign(label=table.label)
    problems = [make_problem(table), make_problem(indicators)]
    (configuration,) = list_configurations(problems[0], "lightgbm")
    seconds = [CostModel(problem, []).estimate_nominal_seconds(configuration, 150, 2000) for problem in problems]
    assert seconds[0] > 3 * seconds[1]


def test_only_large_table_with_enough_minority_rows_scores_fewer_folds(make_problem):
    def count_folds(row_count, positive_fraction):
        problem = make_problem(tables.make_noise_table(row_count, 2, positive_fraction))
        return len(scored_folds.limit_folds(problem, scored_folds.select_fold_limit(problem)).folds)

    assert [count_folds(1000, 0.5), count_folds(10_000, 0.5), count_folds(10_000, 0.02)] == [5, 2, 5]


def test_configuration_that_exceeds_budget_is_shrunk_or_omitted(make_problem, job, monkeypatch):
    monkeypatch.setattr(CostModel, "get_correction", lambda *_: 1)  # Measured times depend on the machine.
    problem = make_problem(tables.make_regression_table(150), folds=2)
    linear, spline, lightgbm = list_configurations(problem, "linear", "spline", "lightgbm")
    configurations = [linear, lightgbm.replace(seconds=4000), spline.replace(seconds=1e7)]
    search = PortfolioSearch(problem, Recipe(), configurations, [])
    list(search.iter_updates(job, TimeBudget(time.monotonic() + 2000, 0, 1)))
    assert [configuration.name for configuration in search.list_omitted()] == ["spline"]
    assert search.trials[1].plan.size < lightgbm.size


def test_member_that_is_not_refitted_in_time_is_dropped(make_problem, job, monkeypatch):
    problem = make_problem(tables.make_regression_table(200), folds=2)
    configurations = list_configurations(problem, "linear", "lightgbm", "kernel")
    monkeypatch.setattr(portfolio, "list_configurations", lambda *_, **__: configurations)
    monkeypatch.setattr(refit, "iter_refitted_trials", lambda job, recipes, *_: iter([list(recipes)[-1:]]))
    final_fits = [FinalFit(problem, make_saving_fold(problem))]
    search = AutoMLSearch(job, problem, Recipe(), Params(budget=3600), time.monotonic(), final_fits)
    *_, vote, result = [search.build_result() for _ in search.iter_results()]
    assert result.recipe == vote.recipe.members[-1]
    assert "refit" in search.build_findings()[0].text
