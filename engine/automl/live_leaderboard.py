"""The leaderboard of automatic training: the best trial of each model, with intervals."""

import time
from collections.abc import Sequence

from engine.automl.trials import Trial
from engine.model_selection import ranking
from engine.model_selection.ranking import Candidate
from engine.problem.problem import Problem
from engine.schema.exceptions import UsageError
from engine.schema.leaderboard import LeaderboardEntry
from engine.schema.metrics import METRICS
from engine.schema.recipe import Recipe
from engine.training import ensemble_recipes

_IDLE_RATIO = 30  # The engine competes with the workers, so it waits this many times as long as an update took.


class LiveLeaderboard:
    """Scores only the trials that it shows. Their recipes have the options of `base_recipe`."""

    def __init__(self, problem: Problem, base_recipe: Recipe) -> None:
        self.entries: list[LeaderboardEntry] = []
        self.trials_by_model: dict[str, Trial] = {}
        self._problem, self._base_recipe = problem, base_recipe
        self._candidates: dict[Trial, Candidate] = {}
        self._next_update_time = 0.0

    def update(self, trials: Sequence[Trial], *, force: bool = False) -> None:
        """Rank the trial of each model with the lowest loss, unless the last update was too recent."""
        start_time, best_trials = time.monotonic(), dict[str, Trial]()
        for trial in sorted(trials, key=lambda trial: trial.loss):
            best_trials.setdefault(trial.model, trial)
        if best_trials == self.trials_by_model or (start_time < self._next_update_time and not force):
            return
        self.trials_by_model = best_trials
        self.rank_candidates()
        if reason := self.entries[0].unscored_reason:
            raise UsageError(f"No model could be scored by {METRICS[self._problem.metric].title}: {reason}")
        self._next_update_time = start_time + _IDLE_RATIO * (time.monotonic() - start_time)

    def rank_candidates(self, *ensembles: Candidate) -> None:
        """Set `entries` to the best trial of each model and `ensembles`."""
        candidates = [self.get_candidate(trial) for trial in self.trials_by_model.values()]
        self.entries = ranking.rank_candidates([*candidates, *ensembles], self._problem.metric)

    def get_candidate(self, trial: Trial) -> Candidate:
        """Return `trial` as a candidate that is named after its model."""
        if trial not in self._candidates:
            recipe = ensemble_recipes.resolve_member(self._base_recipe, trial.member, self._problem.stats)
            self._candidates[trial] = Candidate(trial.model, recipe, trial.predictions)
        return self._candidates[trial]
