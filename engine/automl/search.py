"""Automatic training as a sequence of stages, each of which may replace the best recipe. The holdout is not scored."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from engine.automl import portfolio, refinements, refit, threshold_tuning
from engine.automl.decision import BASELINE_NOT_BEATEN, OUT_OF_TIME, Decision, StageGenerator
from engine.automl.ensemble_selection import Selection, select_ensemble
from engine.automl.live_leaderboard import LiveLeaderboard
from engine.automl.portfolio_search import PortfolioSearch
from engine.automl.time_budget import FinalFit, TimeBudget
from engine.automl.trials import Trial
from engine.evaluation import scoring
from engine.evaluation.cost_findings import validate_costs
from engine.evaluation.findings import report_unscored_entries
from engine.evaluation.predictions import Predictions
from engine.model_selection import leaderboard
from engine.model_selection.ranking import Candidate
from engine.model_selection.time_check import list_time_features
from engine.problem.problem import Problem
from engine.runtime.job import Job
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.leaderboard import LeaderboardEntry
from engine.schema.metrics import METRICS
from engine.schema.recipe import Recipe
from engine.schema.steps.improve import Params, Result, Stage, StageResult
from engine.training import cross_validation, ensemble_recipes

OPTIMISTIC_FINDING = Finding(
    "optimistic",
    "info",
    "Cross-validation selected this recipe, so its score there has optimistic bias. A holdout score has none.",
)
_REFINEMENT_FRACTION = 0.5  # Of the budget, if class weights or feature selection apply.
_MAX_TIME_CHECK_FRACTION = 0.04  # Of the budget.
_MAX_LISTED_MODELS = 6


class AutoMLSearch:
    """Searches for the best recipe within a time budget, which includes `final_fits`.

    Options set in `base_recipe` are held fixed. The calibration and the threshold are applied last.
    """

    def __init__(
        self,
        job: Job,
        problem: Problem,
        base_recipe: Recipe,
        params: Params,
        start_time: float,
        final_fits: Sequence[FinalFit] = (),
    ) -> None:
        validate_costs(problem, params)
        self._job, self._problem, self._base_recipe, self._params = job, problem, base_recipe, params
        self._prefer_simple, self._final_fits = params.prefer == "simple", final_fits
        cross_validation.validate_columns(problem, base_recipe)
        configurations = portfolio.list_configurations(problem, base_recipe, prefer_simple=self._prefer_simple)
        self._portfolio = PortfolioSearch(problem, base_recipe, configurations, final_fits)
        self._leaderboard = LiveLeaderboard(problem, base_recipe)
        self._weights_skip = refinements.find_reason_to_skip_weights(problem, base_recipe)
        self._selection_skip = refinements.find_reason_to_skip_selection(
            problem, base_recipe, prefer_simple=self._prefer_simple
        )
        self._budget = TimeBudget.create(start_time, params.budget, job.worker_count)
        if final_fits and list_time_features(problem, base_recipe):
            self._budget = self._budget.reserve_fraction(_MAX_TIME_CHECK_FRACTION)
        reserved_fraction = 0 if self._weights_skip and self._selection_skip else _REFINEMENT_FRACTION
        self._trial_updates = self._portfolio.iter_updates(job, self._budget.reserve_fraction(reserved_fraction))
        stages: dict[Stage, Callable[[], StageGenerator | Decision]] = {
            "compare": self._compare_models,
            "tune": self._tune_models,
            "ensemble": self._build_ensemble,
            "imbalance": self._handle_imbalance,
            "select": self._select_features,
            "refit": self._refit_members,
            "threshold": self._tune_threshold,
        }
        refits = bool(final_fits or base_recipe.calibration)
        omitted_stages = {
            *(("imbalance", "threshold") if problem.is_regression else ()),
            *(() if refits else ("refit",)),
        }
        self._stages = {stage: run_stage for stage, run_stage in stages.items() if stage not in omitted_stages}
        self._stage_results = {stage: StageResult(stage) for stage in self._stages}
        self._truncated_stages: list[Stage] = []
        self._includes_tuned_trials = False  # They can finish early, but the compare stage decides without them.
        self._best: Candidate | None = None
        self._members: list[Trial] = []  # The trials of which the best recipe consists, by decreasing weight.

    @property
    def best(self) -> Candidate:
        """The best candidate so far. Available once the first model has been scored."""
        assert self._best
        return self._best

    @property
    def predictions(self) -> Predictions:
        """The out-of-fold predictions of the best candidate."""
        assert self.best.predictions
        return self.best.predictions

    def build_result(self) -> Result:
        """Return a snapshot of the stage results, the leaderboard and the best recipe."""
        best, metric = self._best, self._problem.metric
        return Result(
            metric=metric,
            stages=list(self._stage_results.values()),
            models=self._leaderboard.entries,
            recipe=best.recipe if best else None,
            recommended=best.name if best else None,
            score=best.metrics[metric] if best else None,
            fold_limit=self._problem.fold_limit,
        )

    def build_findings(self) -> list[Finding]:
        """Return findings for the configurations that failed, one per reason, and for truncated stages."""
        names_by_reason = {reason: name for name, reason in reversed(self._portfolio.failure_reasons.items())}
        failures = [
            LeaderboardEntry(name, Recipe(), unscored_reason=reason) for reason, name in names_by_reason.items()
        ]
        stage_list = formatting.format_list(self._truncated_stages, len(self._stages))
        text = f"The time budget ran out in: {stage_list}. A larger budget may find a better recipe."
        timeouts = [Finding("out-of-time", "info", text)] if self._truncated_stages else []
        return [*timeouts, *report_unscored_entries(failures)]

    def select_time_check_candidate(self) -> Candidate:
        """Return the best single model that can be cross-validated again in a small fraction of the budget."""
        max_seconds = _MAX_TIME_CHECK_FRACTION * self._params.budget * self._budget.worker_count
        trial = min(
            self._portfolio.trials,
            key=lambda trial: (max(self._portfolio.estimate_cv_seconds(trial), max_seconds), trial.loss),
        )
        return self._leaderboard.get_candidate(trial)

    def iter_results(self) -> Iterator[None]:
        """Run the stages, and yield whenever the value of `build_result` changes."""
        self._job.report_status("fitting")
        with closing(self._trial_updates):  # It spans two stages, and closing it cancels its fits.
            yield from self._run_stages()

    def _run_stages(self) -> Iterator[None]:
        for stage, run_stage in self._stages.items():
            start_time, outcome = time.monotonic(), run_stage()
            while not isinstance(outcome, Decision):
                try:
                    self._stage_results[stage] = StageResult(stage, "running", next(outcome))
                    yield
                except StopIteration as stop:
                    outcome = stop.value
            self._best = outcome.candidate or self._best
            if outcome.is_truncated:
                self._truncated_stages.append(stage)
            score, elapsed_seconds = self.best.metrics[self._problem.metric], round(time.monotonic() - start_time, 2)
            self._stage_results[stage] = StageResult(stage, outcome.status, outcome.text, score, elapsed_seconds)
            yield

    def _compare_models(self) -> StageGenerator:
        """Run the portfolio until its roots are done. The trials that are still running pass to the next stage."""
        for _ in self._trial_updates:
            if self._portfolio.trials and not self._portfolio.has_pending_roots:
                break
            yield self._report_trials()
        if not self._portfolio.trials:
            raise UsageError(next(iter(self._portfolio.failure_reasons.values())))
        self._select_best_model(force=True)
        models = self._leaderboard.trials_by_model
        omitted = [root for root in self._portfolio.list_omitted() if not root.parents]
        omitted_models = list(dict.fromkeys(root.model for root in omitted if root.model not in models))
        rationale = "is the simplest that ties with the best" if self._prefer_simple else "is the best"
        clauses = [f"{self.best.name} {rationale} of {len(models)} models"]
        if len(models) == 1:
            clauses = [f"{self.best.name} was the only model fitted"]
        if omitted_models:
            clauses.append(f"no time for {formatting.format_list(omitted_models, _MAX_LISTED_MODELS)}")
        if self._problem.fold_limit:
            clauses.append(f"scored on {len(self._problem.folds)} of {self._problem.study.fold_count} folds")
        return Decision("changed", "; ".join(clauses), is_truncated=bool(omitted))

    def _tune_models(self) -> StageGenerator:
        """Run the rest of the portfolio: slower learning rates, other tree shapes, more seeds and random search."""
        previous_best = self.best
        self._includes_tuned_trials = True
        yield "tuning"
        for _ in self._trial_updates:
            yield self._report_trials()
        self._select_best_model(force=True)
        is_truncated = bool(self._portfolio.list_omitted())
        if not (trial_count := sum(bool(trial.plan.configuration.parents) for trial in self._portfolio.trials)):
            if is_truncated:
                return OUT_OF_TIME
            return Decision("skipped", "no model would gain from it") if self._beats_baseline() else BASELINE_NOT_BEATEN
        tried_text = f"after {formatting.format_count(trial_count, 'more configuration')}"
        if self.best is previous_best:
            return Decision("kept", f"kept {self.best.name} {tried_text}", is_truncated=is_truncated)
        configuration_name = self._members[0].plan.configuration.name
        return Decision("changed", f"chose {configuration_name} {tried_text}", is_truncated=is_truncated)

    def _report_trials(self) -> str:
        """Update the leaderboard if it is due, and return the progress message of the portfolio."""
        self._select_best_model(force=False)
        models = list(dict.fromkeys(plan.configuration.model for plan in self._portfolio.running_plans))
        return f"fitting {formatting.format_list(models)}; {len(self._portfolio.trials)} done"

    def _select_best_model(self, *, force: bool) -> None:
        trials = self._portfolio.trials
        if not self._includes_tuned_trials:
            trials = [trial for trial in trials if not trial.plan.configuration.parents]
        self._leaderboard.update(trials, force=force)
        if entries := self._leaderboard.entries:
            simplest_name = leaderboard.find_simplest_tied(entries) if self._prefer_simple else None
            trial = self._leaderboard.trials_by_model[simplest_name or entries[0].name]
            self._best, self._members = self._leaderboard.get_candidate(trial), [trial]

    def _build_ensemble(self) -> Decision:
        """Select an ensemble among the trials that can be refitted in the remaining time."""
        final_seconds = {trial: self._portfolio.estimate_final_seconds(trial) for trial in self._portfolio.trials}
        capacity = max(self._budget.get_capacity(grace_fraction=0.5), min(final_seconds.values()))
        is_affordable = final_seconds[self._members[0]] <= capacity
        if is_affordable and not self._beats_baseline():
            return BASELINE_NOT_BEATEN
        selection = select_ensemble(final_seconds, self._portfolio.loss_function, capacity)
        if selection.trials == self._members:
            return Decision("kept", f"no other model lowers the {self._portfolio.loss_function.title}")
        candidate, description = self._build_candidate(selection), selection.describe()
        if is_affordable and self._prefer_simple and not self._is_better(candidate, self.best):
            return Decision("kept", f"{description} does not significantly beat {self.best.name}")
        if is_affordable and self._is_better(self.best, candidate):
            return Decision("kept", f"{self.best.name} significantly beats {description}")
        self._members = selection.trials
        if not is_affordable:
            description += f"; no time to refit the best {self.best.name}"
        elif len(selection.trials) == 1:
            description += f" has the lowest {self._portfolio.loss_function.title}"
        return Decision("changed", description, candidate, is_truncated=not is_affordable)

    def _build_candidate(self, selection: Selection) -> Candidate:
        """Return the candidate of `selection`, and show it on the leaderboard."""
        if len(selection.trials) == 1:
            self._leaderboard.trials_by_model[selection.trials[0].model] = selection.trials[0]
            self._leaderboard.rank_candidates()
            return self._leaderboard.get_candidate(selection.trials[0])
        candidate = selection.build_vote(self._base_recipe)
        self._leaderboard.rank_candidates(candidate)
        return candidate

    def _handle_imbalance(self) -> StageGenerator | Decision:
        return self._weights_skip or self._refine_model(refinements.try_class_weights, cv_run_count=1)

    def _select_features(self) -> StageGenerator | Decision:
        cv_run_count = refinements.FEATURE_SELECTION_CV_RUNS
        return self._selection_skip or self._refine_model(refinements.select_features, cv_run_count)

    def _refine_model(
        self, run_stage: Callable[[Job, Problem, Candidate, float], StageGenerator], cv_run_count: int
    ) -> StageGenerator | Decision:
        """Start `run_stage` if there is time to cross-validate the best recipe `cv_run_count` times."""
        if not self._beats_baseline():
            return BASELINE_NOT_BEATEN
        final_seconds = sum(map(self._portfolio.estimate_final_seconds, self._members))
        cv_seconds = sum(map(self._portfolio.estimate_cv_seconds, self._members))
        if cv_run_count * cv_seconds + final_seconds > self._budget.get_capacity(grace_fraction=0.5):
            return OUT_OF_TIME
        return run_stage(self._job, self._problem, self.best, self._budget.get_deadline(final_seconds, 0.5))

    def _refit_members(self) -> StageGenerator:
        """Run the final fits of each member. If time runs out, select again among those that are done."""
        problem, refined = self._problem, self.best.recipe
        options = self._base_recipe.replace(columns=refined.columns, weighted=refined.weighted, threshold=None)
        final_fits = list(self._final_fits)
        if needs_scoring := bool(options.calibration) or options != self._base_recipe.replace(threshold=None):
            final_fits += [FinalFit(problem, fold) for fold in problem.folds]
        recipes = {
            trial: ensemble_recipes.resolve_member(options, trial.member, problem.stats).replace(
                calibration=options.calibration
            )
            for trial in self._members
        }
        deadline = self._budget.get_deadline(0, 1) - sum(map(self._portfolio.estimate_save_seconds, self._members))
        for refitted_trials in refit.iter_refitted_trials(self._job, recipes, final_fits, deadline):
            yield f"refitted {len(refitted_trials)} of {len(recipes)}"
        candidate, decision = self.best, Decision("kept", f"refitted {formatting.format_count(len(recipes), 'model')}")
        if 0 < len(refitted_trials) < len(recipes):
            costs = {trial: 0.0 for trial in self._members if trial in refitted_trials}
            selection = select_ensemble(costs, self._portfolio.loss_function)
            candidate = self._build_candidate(selection)
            text = f"time for {len(refitted_trials)} of {len(recipes)} members: {selection.describe()}"
            decision = Decision("changed", text, is_truncated=True)
        if needs_scoring:
            recipe = candidate.recipe.replace(
                columns=options.columns, weighted=options.weighted, calibration=options.calibration
            )
            fold_results = self._job.gather_results(cross_validation.build_fold_tasks(problem, recipe), "fit")
            candidate = Candidate(
                candidate.name, recipe, cross_validation.concatenate_oof_predictions(problem, fold_results)
            )
        return replace(decision, candidate=candidate)

    def _tune_threshold(self) -> Decision:
        return threshold_tuning.decide_threshold(
            self.best, self._problem, self._base_recipe, self._params, beats_baseline=self._beats_baseline()
        )

    def _is_better(self, candidate: Candidate, reference: Candidate) -> bool:
        return refinements.is_significantly_better(candidate, reference, self._problem)

    def _beats_baseline(self) -> bool:
        """Return whether the best model beats the baseline, or ranks well enough that another threshold could."""
        metric = self._problem.metric
        return scoring.beats_baseline(self.predictions, metric) or (
            METRICS[metric].depends_on_threshold and scoring.beats_baseline(self.predictions, "auc")
        )
