"""Runs the portfolio's trials in order of expected gain per second, for as long as the time budget allows."""

import math
import time
from bisect import bisect_right
from collections.abc import Generator, Sequence
from functools import cached_property

import numpy as np

from engine.automl import trials
from engine.automl.cost_model import CostModel
from engine.automl.ensemble_selection import Selection, select_members
from engine.automl.portfolio import Configuration
from engine.automl.selection_loss import SelectionLoss
from engine.automl.time_budget import FinalFit, TimeBudget
from engine.automl.trials import Trial, TrialPlan
from engine.evaluation import scoring
from engine.problem.problem import Problem
from engine.runtime.job import Job
from engine.runtime.task_queue import TaskQueue
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from engine.training.cross_validation import FoldResult

_MAX_CAPACITY_FRACTION = 0.45  # One trial shrinks to this fraction of the remaining capacity.
_MAX_LEADER_CAPACITY_FRACTION = 0.8  # The same for a child of the best trial, if that stopped too early.
_CHEAP_FRACTION = 0.02  # A root that takes less of the capacity comes first, since it informs the later choices.
_MAX_UNTIMED_FRACTION = 0.12  # A costlier trial waits until the first one has measured the machine's speed.
_RESERVE_FRACTION = 0.85  # Of the members' refit time: a new member displaces some of the present ones.
_MAX_RELATIVE_GAP = 1.0  # A parent that is further behind the best has no children.
_GAP_SCALE = 0.08
_OMITTED_TRIAL_DECAY = 0.75
_MIN_RELEVANCE = 0.03
_TRIAL_OVERHEAD_SECONDS = 0.05
_CALIBRATION_FIT_FACTOR = 2  # Each calibrated fit adds three on two thirds of its rows.


class PortfolioSearch:
    """Cross-validates `configurations` with the options of `base_recipe`, and reserves time for `final_fits`.

    A *root* has no parent. Whether any other configuration counts depends only on its parents and on the roots, so
    with enough time the trials do not depend on the order in which they finish.
    """

    def __init__(
        self,
        problem: Problem,
        base_recipe: Recipe,
        configurations: Sequence[Configuration],
        final_fits: Sequence[FinalFit],
    ) -> None:
        self.loss_function = SelectionLoss(problem, base_recipe)
        self.running_plans: list[TrialPlan] = []
        self.failure_reasons: dict[str, str] = {}
        self._problem, self._base_recipe, self._configurations = problem, base_recipe, configurations
        self._cost_model = CostModel(problem, base_recipe.columns)
        self._fold_row_counts = [len(fold.value.train_indices) for fold in problem.folds]
        self._final_row_counts = [len(final_fit.fold.value.train_indices) for final_fit in final_fits]
        self._trials: dict[str, Trial] = {}
        self._signal_by_trial: dict[Trial, bool] = {}
        self._selection: Selection | None = None
        self._candidate_plans: list[TrialPlan] = []

    @property
    def trials(self) -> list[Trial]:
        """The finished trials in portfolio order, without those started before a better root ruled them out."""
        return [
            self._trials[configuration.name]
            for configuration in self._configurations
            if configuration.name in self._trials and self._is_eligible(configuration)
        ]

    @property
    def has_pending_roots(self) -> bool:
        """Whether a root is running, or can still start."""
        return any(not plan.configuration.parents for plan in (*self.running_plans, *self._candidate_plans))

    def list_omitted(self) -> list[Configuration]:
        """Return the eligible configurations that have neither a result nor a failure."""
        return [
            configuration
            for configuration in self._configurations
            if not self._is_finished(configuration.name) and self._is_eligible(configuration)
        ]

    def estimate_final_seconds(self, trial: Trial) -> float:
        """Return the worker seconds that it takes to refit and save the model of `trial`."""
        configuration = trial.plan.configuration
        correction = trial.fit_seconds / self._estimate_fold_seconds(configuration, trial.size)
        return correction * self._estimate_nominal_final_seconds(configuration, trial.size)

    def estimate_save_seconds(self, trial: Trial) -> float:
        """Return the time that it takes one worker to save the refitted model of `trial`."""
        row_ratio = max(self._final_row_counts, default=0) / self._mean_fold_row_count
        return trial.plan.configuration.profile.save_ratio * trial.fit_seconds * row_ratio

    def estimate_cv_seconds(self, trial: Trial) -> float:
        """Return the worker seconds that it takes to cross-validate the model of `trial` again."""
        return trial.fit_seconds * len(self._fold_row_counts)

    def iter_updates(self, job: Job, budget: TimeBudget) -> Generator[None]:
        """Run trials, and yield whenever one starts or ends. The first to succeed may exceed `budget`."""
        with TaskQueue[TrialPlan, list[FoldResult]](job) as queue:
            has_changed = True
            while True:
                while queue.needs_tasks and (plan := self._select_next_plan(queue, budget)):
                    self._submit_trial(queue, plan)
                    has_changed = True
                self.running_plans = list(queue.unfinished_counts)
                deadline = budget.get_deadline(self._get_reserved_seconds())
                if not self.running_plans or (self._trials and time.monotonic() >= deadline):
                    break
                if has_changed:
                    yield
                completed = queue.pop_completed(deadline if self._trials else None)
                for plan, batch in completed.items():
                    if batch.failures:
                        self.failure_reasons[plan.configuration.name] = batch.error_message
                    else:
                        self._record_trial(plan, batch.completed_values)
                has_changed = bool(completed)
        self.running_plans, self._candidate_plans = [], []

    def _submit_trial(self, queue: TaskQueue[TrialPlan, list[FoldResult]], plan: TrialPlan) -> None:
        try:
            queue.submit_group(plan, trials.create_trial_tasks(self._problem, self._base_recipe, plan))
        except UsageError as error:
            self.failure_reasons[plan.configuration.name] = str(error)

    def _record_trial(self, plan: TrialPlan, results_by_fold: list[list[FoldResult]]) -> None:
        trial = trials.build_trial(self._problem, plan, results_by_fold, self.loss_function)
        self._trials[plan.configuration.name] = trial
        nominal_seconds = self._estimate_fold_seconds(plan.configuration, trial.size)
        self._cost_model.record_fit(trial.model, nominal_seconds, trial.fit_seconds)
        self._selection = select_members(self.trials, self.loss_function)

    def _select_next_plan(self, queue: TaskQueue[TrialPlan, list[FoldResult]], budget: TimeBudget) -> TrialPlan | None:
        """Return the affordable plan with the most gain per second, or the first one while there is no other."""
        running_names = {plan.configuration.name for plan in queue.unfinished_counts}
        unstarted = [configuration for configuration in self.list_omitted() if configuration.name not in running_names]
        if unstarted and not self._trials and not running_names:
            self._candidate_plans = [trials.build_plan(unstarted[0], None, unstarted[0].size)]
            return self._candidate_plans[0]
        # The first trial is a fallback, so a model that would replace it may use its refit time.
        capacity = budget.get_capacity() - (self._get_reserved_seconds() if len(self._trials) > 1 else 0)
        for plan, task_count in queue.unfinished_counts.items():
            # A running task is half done on average.
            fold_seconds, final_seconds = self._estimate_plan_seconds(plan.configuration, plan.size)
            capacity -= (
                max(task_count - budget.worker_count / 2, 0.5) * fold_seconds + _RESERVE_FRACTION * final_seconds
            )
        plans = list(
            filter(None, (self._fit_to_budget(configuration, capacity, budget) for configuration in unstarted))
        )
        awaited_names = running_names | {plan.configuration.name for plan in plans}
        self._candidate_plans = [plan for plan in plans if awaited_names.isdisjoint(plan.configuration.parents)]
        cheap_roots = [
            plan
            for plan in self._candidate_plans
            if not plan.configuration.parents and self._estimate_total_seconds(plan) < _CHEAP_FRACTION * capacity
        ]
        best_plan = max(
            cheap_roots or self._candidate_plans,
            key=lambda plan: self._compute_priority(plan.configuration),
            default=None,
        )
        if best_plan is None or cheap_roots:
            return best_plan
        if not self._trials and self._estimate_total_seconds(best_plan) > _MAX_UNTIMED_FRACTION * capacity:
            return None
        # Rather than commit the budget to a lesser plan, leave one worker idle until a running parent has finished.
        is_nearly_busy = sum(queue.unfinished_counts.values()) >= budget.worker_count - 1
        children = [child for child in self._configurations if running_names.intersection(child.parents[:1])]
        priority = self._compute_priority(best_plan.configuration)
        if is_nearly_busy and any(self._compute_priority(child) > priority for child in children):
            return None
        return best_plan

    def _fit_to_budget(self, configuration: Configuration, capacity: float, budget: TimeBudget) -> TrialPlan | None:
        """Return the plan of `configuration` at the largest size that `capacity` allows, if there is one."""
        fold_count, parent = len(self._fold_row_counts), self._get_parent(configuration)

        def compute_load(size: int) -> float:
            """Return the fraction of the capacity, or of the remaining wall time, that a trial of `size` takes."""
            fold_seconds, final_seconds = self._estimate_plan_seconds(configuration, size)
            serial_seconds = fold_seconds + final_seconds / max(len(self._final_row_counts), 1)
            return max(
                (fold_count * fold_seconds + final_seconds) / capacity,
                _MAX_CAPACITY_FRACTION * serial_seconds / budget.get_remaining_seconds(),
            )

        sizes = trials.get_size_range(configuration, parent, self._problem)
        if capacity <= 0 or not sizes or compute_load(sizes[0]) > 1:
            return None
        max_load = _MAX_CAPACITY_FRACTION
        if parent and parent.loss <= min(trial.loss for trial in self._trials.values()):
            underfit_factor = trials.compute_underfit_factor(configuration, parent)
            max_load = min(max_load * max(underfit_factor, 1), _MAX_LEADER_CAPACITY_FRACTION)
        size_count = bisect_right(sizes, max_load, key=compute_load)
        return trials.build_plan(configuration, parent, sizes[max(size_count - 1, 0)])

    def _compute_priority(self, configuration: Configuration) -> float:
        """Return the expected gain per second. A model's results so far scale the gain of its other configurations."""
        parent = self._get_parent(configuration)
        gain = configuration.gain * self._compute_relevance(configuration.model)
        gain *= trials.compute_underfit_factor(configuration, parent)
        # The gain is that of the full size, so the cost must be too.
        full_size = trials.get_size_range(configuration, parent, self._problem).stop - 1
        fold_seconds, _ = self._estimate_plan_seconds(configuration, full_size)
        return gain / (fold_seconds + _TRIAL_OVERHEAD_SECONDS)

    def _compute_relevance(self, model: str) -> float:
        """Return a factor that falls with the gap of `model` to the best, and with each trial that the vote omits."""
        if not self._selection or not (model_trials := [t for t in self._trials.values() if t.model == model]):
            return 1
        gap = self._compute_gap(min(t.loss for t in model_trials), min(t.loss for t in self._trials.values()))
        relevance = max(math.exp(-gap / _GAP_SCALE), self._selection.get_weight(model), _MIN_RELEVANCE)
        return relevance * _OMITTED_TRIAL_DECAY ** sum(trial not in self._selection.trials for trial in model_trials)

    def _is_finished(self, name: str) -> bool:
        return name in self._trials or name in self.failure_reasons

    def _get_parent(self, configuration: Configuration) -> Trial | None:
        parents = [self._trials[name] for name in configuration.parents if name in self._trials]
        return min(parents, key=lambda trial: trial.loss, default=None)

    def _is_eligible(self, configuration: Configuration) -> bool:
        """Return whether `configuration` is a root, or a root beats the baseline and its parent is not far behind."""
        if not configuration.parents:
            return True
        if not (parent := self._get_parent(configuration)) or not self._is_eligible(parent.plan.configuration):
            return False
        roots = (trial for trial in self._trials.values() if not trial.plan.configuration.parents)
        best_root = min(roots, key=lambda trial: trial.loss)
        if best_root not in self._signal_by_trial:
            self._signal_by_trial[best_root] = scoring.beats_baseline(
                best_root.predictions, self.loss_function.signal_metric
            )
        return self._signal_by_trial[best_root] and self._compute_gap(parent.loss, best_root.loss) <= _MAX_RELATIVE_GAP

    def _compute_gap(self, loss: float, best_loss: float) -> float:
        """Return the excess of `loss`, relative to `best_loss` or, if smaller, to its gain over the baseline."""
        scale = min(best_loss, abs(self._baseline_loss - best_loss))
        return max(loss - best_loss, 0) / max(scale, 1e-12)

    @cached_property
    def _baseline_loss(self) -> float:
        baseline = next(iter(self._trials.values())).predictions.build_baseline()
        return self.loss_function.compute_loss(baseline.response, baseline.row_indices)

    def _get_reserved_seconds(self) -> float:
        members = self._selection.trials if self._selection else []
        return _RESERVE_FRACTION * sum(map(self.estimate_final_seconds, members))

    def _estimate_total_seconds(self, plan: TrialPlan) -> float:
        fold_seconds, final_seconds = self._estimate_plan_seconds(plan.configuration, plan.size)
        return len(self._fold_row_counts) * fold_seconds + final_seconds

    def _estimate_plan_seconds(self, configuration: Configuration, size: int) -> tuple[float, float]:
        """Return the corrected time of one fold, and of the final fits."""
        correction = self._cost_model.get_correction(configuration.model)
        return (
            correction * self._estimate_fold_seconds(configuration, size),
            correction * self._estimate_nominal_final_seconds(configuration, size),
        )

    def _estimate_fold_seconds(self, configuration: Configuration, size: int) -> float:
        return self._cost_model.estimate_nominal_seconds(configuration, size, self._mean_fold_row_count)

    @cached_property
    def _mean_fold_row_count(self) -> float:
        return float(np.mean(self._fold_row_counts))

    def _estimate_nominal_final_seconds(self, configuration: Configuration, size: int) -> float:
        seconds = [
            self._cost_model.estimate_nominal_seconds(configuration, size, row_count)
            for row_count in self._final_row_counts
        ]
        total_seconds = sum(seconds) + configuration.profile.save_ratio * max(seconds, default=0)
        if self._base_recipe.calibration:
            cv_seconds = len(self._fold_row_counts) * self._estimate_fold_seconds(configuration, size)
            total_seconds += _CALIBRATION_FIT_FACTOR * (sum(seconds) + cv_seconds) + cv_seconds
        return total_seconds
