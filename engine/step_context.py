"""The context passed to each step: the study, the recipe and the job.

Modules that depend on scikit-learn are imported inside functions, so the data step does not pay for that import.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from engine.checks.audit import get_common_findings
from engine.models.recipe_editing import add_default_members, replace_model
from engine.models.registry import get_load_errors, select_default_model
from engine.problem.problem import Problem
from engine.problem.problem_builder import build_problem
from engine.runtime.job import Job
from engine.runtime.lru_cache import LRUCache
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.leaderboard import LeaderboardEntry
from engine.schema.protocol import RunStats, StepRequest, StepResponse
from engine.schema.recipe import Recipe, is_custom_estimator
from engine.schema.steps.base import Step
from engine.schema.study import PARSE_OPTIONS, Study, StudySummary
from engine.tables.derivation import derive_columns, filter_rows
from engine.tables.readers.sheet import RawTable, read_raw_table
from engine.tables.sources import SourceCache
from engine.tables.table import Table, build_table

if TYPE_CHECKING:
    from engine.evaluation.predictions import Predictions
    from engine.model_selection.holdout import Holdout
    from engine.unsupervised.dataset import UnsupervisedDataset


_JSON_FORMAT_VERSION = 1


@dataclass(frozen=True)
class StepOutput[R]:
    """The value that a step yields: its cumulative result so far, with findings."""

    result: R
    findings: Sequence[Finding] = ()


class StudyCache:
    """LRU caches of parsed tables and problems, shared between steps."""

    def __init__(self, sources: SourceCache) -> None:
        self.sources = sources
        self._raw_tables: LRUCache[RawTable] = LRUCache(2)
        self._derived_tables: LRUCache[RawTable] = LRUCache(2)
        self._tables: LRUCache[Table] = LRUCache(2)
        self._problems: LRUCache[Problem] = LRUCache(2)
        self._unsupervised_datasets: LRUCache[UnsupervisedDataset] = LRUCache(1)

    def create_context(self, job: Job, step: Step, request: StepRequest, start_time: float) -> StepContext:
        """Create the context for running `step` as part of `job`."""
        return StepContext(self, job, step, request, start_time)

    def get_raw_table(self, study: Study) -> RawTable:
        """Return the untyped table with its derived columns, cached by source content and parse options."""
        source = self.sources.get_source(study.source)
        values = study.to_dict()
        key = (source.name, source.digest, *(values[name] for name in PARSE_OPTIONS))
        raw_table = self._raw_tables.get_or_create(key, lambda: read_raw_table(source, study))
        if not study.derivations:
            return raw_table
        derived_key = (key, *study.derivations, *study.column_types.items())
        return self._derived_tables.get_or_create(derived_key, lambda: derive_columns(raw_table, study))

    def get_table(self, study: Study) -> Table:
        """Return the typed table of `study`."""
        return self._tables.get_or_create(
            self._make_key(study), lambda: build_table(filter_rows(self.get_raw_table(study), study), study)
        )

    def get_problem(self, study: Study) -> Problem:
        """Return the supervised problem of `study`, with its holdout split."""
        return self._problems.get_or_create(self._make_key(study), lambda: build_problem(self.get_table(study), study))

    def get_unsupervised_dataset(self, study: Study) -> UnsupervisedDataset:
        """Return the dataset of `study` for the Explore steps."""
        from engine.unsupervised.dataset import prepare_unsupervised_dataset

        def build_dataset() -> UnsupervisedDataset:
            problem = None
            with suppress(UsageError):  # Unsupervised steps ignore a missing or invalid target.
                problem = self.get_problem(study)
            return prepare_unsupervised_dataset(problem.table if problem else self.get_table(study), study, problem)

        return self._unsupervised_datasets.get_or_create(self._make_key(study), build_dataset)

    def _make_key(self, study: Study) -> tuple[str, bytes]:
        return self.sources.get_source(study.source).digest, msgspec.msgpack.encode(study)


class StepContext:
    """The inputs of one step run. The table, the problem and the recipe are resolved on first access."""

    def __init__(self, study_cache: StudyCache, job: Job, step: Step, request: StepRequest, start_time: float) -> None:
        self.start_time = start_time  # When the request was received, possibly before the libraries were imported.
        self.study_cache = study_cache
        self.job = job
        self.step = step.replace(requires="table") if request.is_unsupervised_training else step
        self.study = request.study
        try:
            self.params: Any = msgspec.convert(request.params, step.spec.Params)
            self.requested_recipe = msgspec.convert(msgspec.to_builtins(request.recipe), Recipe)
        except msgspec.ValidationError as error:
            raise UsageError(f"Invalid option value: {error}") from error
        # False if the response also depends on elapsed time or on a custom estimator's code.
        self.is_cacheable = not any(
            is_custom_estimator(recipe.model) for recipe in (self.requested_recipe, *self.requested_recipe.members)
        )
        if step.requires == "model" and self.study.has_external_predictions:
            raise UsageError(
                f"The {step.name} step must fit a model. Remove --scores and --predictions.", option="predictions"
            )

    @cached_property
    def table(self) -> Table:
        self.job.report_status("reading")
        return self.study_cache.get_table(self.study)

    @cached_property
    def problem(self) -> Problem:
        _ = self.table
        problem = self.study_cache.get_problem(self.study)
        if (task := problem.problem_type.name) not in self.step.problem_types:
            raise UsageError(
                f"The {self.step.name} step does not apply to {task}, the task for {problem.target.name!r}. "
                "Choose another step, or change --task.",
                option="task",
            )
        return problem

    @cached_property
    def holdout(self) -> Holdout:
        """The holdout rows. Only the final test may read them."""
        from engine.model_selection import holdout

        if self.study.test_file is None:
            return holdout.get_internal_holdout(self.problem)
        return holdout.load_holdout_file(self.problem, self.study_cache.sources.get_source(self.study.test_file))

    @cached_property
    def unsupervised_dataset(self) -> UnsupervisedDataset:
        _ = self.table
        return self.study_cache.get_unsupervised_dataset(self.study)

    @cached_property
    def recipe(self) -> Recipe:
        """The requested recipe. For a supervised step, a missing `model` or `members` is replaced by the default."""
        recipe = self.requested_recipe
        if not self.step.is_supervised:
            return recipe
        self.problem.problem_type.validate_options(recipe, self.problem.target.name)
        if self.study.has_external_predictions:
            return recipe
        if recipe.threshold is not None and not 0 <= recipe.threshold <= 1:
            raise UsageError(f"--threshold must be a probability from 0 to 1, got {recipe.threshold:g}.")
        recipe = recipe.replace(model=recipe.model or select_default_model(self.problem.stats, recipe.params))
        recipe = add_default_members(recipe, self.problem.problem_type.name)
        if recipe.threshold is None and recipe.cost_ratio is not None:
            from engine.evaluation.threshold_curve import find_min_cost_threshold

            return recipe.replace(threshold=find_min_cost_threshold(self.get_predictions(recipe), recipe.cost_ratio, 1))
        return recipe

    def iter_predictions(self, recipe: Recipe | None = None) -> Iterator[Predictions]:
        """Yield cumulative out-of-fold predictions of `recipe` as folds complete, or the external predictions."""
        from engine.evaluation.predictions import read_external_predictions
        from engine.training import cross_validation

        recipe = recipe or self.recipe
        if self.study.has_external_predictions:
            yield read_external_predictions(self.problem, recipe.threshold)
            return
        fold_count = 0
        for batch in self.job.iter_results(cross_validation.build_fold_tasks(self.problem, recipe), "fold"):
            if len(batch.completed_values) > fold_count:
                fold_count = len(batch.completed_values)
                yield cross_validation.concatenate_oof_predictions(
                    self.problem, batch.completed_values, recipe.threshold
                )

    def get_predictions(self, recipe: Recipe | None = None) -> Predictions:
        """Return the complete out-of-fold predictions of `recipe`, which defaults to the current recipe."""
        *_, predictions = self.iter_predictions(recipe)
        return predictions

    @property
    def _resolved_table(self) -> Table:
        """The table that the step used, which has the inferred group if there is one."""
        if self.step.is_supervised or "problem" in vars(self):
            return self.problem.table
        return self.unsupervised_dataset.table if "unsupervised_dataset" in vars(self) else self.table

    @property
    def _study_summary(self) -> StudySummary:
        """The study with its inferred values resolved."""
        table = self._resolved_table
        summary = StudySummary(
            table.raw_table.name,
            table.raw_table.digest,
            table.row_count + table.filtered_count,
            table.column_summaries,
            filtered_count=table.filtered_count,
        )
        if self.step.is_supervised or "problem" in vars(self):
            return self.problem.extend_summary(summary)
        return summary.replace(target=self.study.target)

    def build_response[R](self, output: StepOutput[R]) -> StepResponse[R]:
        """Wrap `output` with the study summary and the warnings that apply to every step of the study."""
        summary, table = self._study_summary, self._resolved_table
        study_findings = [finding for finding in table.findings if finding.level == "warning"]
        if self.step.is_supervised:
            study_findings += get_common_findings(self.problem, self.recipe)
        else:
            study_findings += table.role_findings
        findings = [*output.findings, *(finding for finding in study_findings if finding not in output.findings)]
        if self.step.is_supervised and not self.study.has_external_predictions:
            from engine.training import subsampling_findings

            # Insert after the main finding, so that these are visible on a small terminal.
            findings[1:1] = subsampling_findings.report_large_data_defaults(
                self._get_fitted_recipes(output.result), self.problem.stats
            )
            summary = summary.replace(unavailable_models=list(load_errors := get_load_errors()))
            self.is_cacheable &= not load_errors  # The user may install the library.
            findings += [Finding("model-unavailable", "info", text) for text in load_errors.values()]
        params = msgspec.to_builtins(self.params)
        return StepResponse(
            _JSON_FORMAT_VERSION, self.step.name, summary, self.recipe, params, output.result, findings, RunStats()
        )

    def _get_fitted_recipes(self, result: Any) -> list[Recipe]:
        """Return the scored recipes on the leaderboard of `result`, or else the current recipe and its overlays."""
        if entries := [model for model in result.to_dict().get("models", ()) if isinstance(model, LeaderboardEntry)]:
            return [entry.recipe for entry in entries if entry.metrics]
        overlay = self.params.to_dict().get("overlay", ())
        return [self.recipe, *(replace_model(self.recipe, name) for name in overlay)]
