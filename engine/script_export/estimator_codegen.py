"""Generates scikit-learn source for a recipe. Each base model's parameters come from a fitted instance."""

import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier, StackingRegressor, VotingClassifier, VotingRegressor
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import MissingIndicator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from engine.models import registry
from engine.models.dataset_stats import DatasetStats
from engine.models.family import ModelFamily
from engine.preprocessing import resampling, samplers, text
from engine.preprocessing.feature_encoder import MAX_ONE_HOT_CATEGORIES, TARGET_ENCODING_FOLDS, FeatureEncoder
from engine.problem.problem import Problem
from engine.schema.exceptions import UsageError
from engine.schema.recipe import SMOTE_METHODS, Recipe, is_custom_estimator
from engine.script_export.definitions import encoders, estimators, regression, time_ordered
from engine.script_export.expressions import Call, Expression, ScriptScope, define_variable, is_identifier
from engine.training import ensemble_recipes
from engine.training.pipeline import INNER_FOLD_COUNT, FittedModel

_SEED = Expression("SEED")
_EARLY_STOPPING_WRAPPERS: dict[str, type] = {
    "classification": estimators.EarlyStoppingClassifier,
    "regression": regression.EarlyStoppingRegressor,
}

type _Members = list[tuple[str, Expression]]


@dataclass(frozen=True)
class ModelCode:
    """The body of a function that builds a model: imports, assignments to `variables`, and the returned `call`."""

    custom_modules: list[str]
    variables: dict[str, Call]
    call: Call
    encoders: list[FeatureEncoder]  # The engine's fitted encoder of each base model.
    predicts_only_labels: bool


class EstimatorCodegen:
    """Translates a recipe into estimator constructor calls, and collects the assignments that they reference.

    `fit_model` fits one base recipe on the rows that the script will train on.
    """

    def __init__(
        self, scope: ScriptScope, problem: Problem, stats: DatasetStats, fit_model: Callable[[Recipe], FittedModel]
    ) -> None:
        self.scope, self.problem, self.stats, self.fit_model = scope, problem, stats, fit_model
        self.seed = problem.study.seed
        self.models: list[FittedModel] = []
        self.custom_modules: set[str] = set()
        self.variables: dict[str, Call] = {}

    def generate_model(self, recipe: Recipe, cv_depth: int) -> ModelCode:
        """Generate the code of `recipe`, which is fitted inside `cv_depth` levels of cross-validation."""
        call = self._build_estimator_call(recipe, cv_depth=cv_depth)
        is_base_model = not ensemble_recipes.get_base_recipes(recipe, self.stats)
        return ModelCode(
            sorted(self.custom_modules),
            self.variables,
            call,
            [model.encoder for model in self.models],
            predicts_only_labels=is_base_model and self.models[0].response_method == "label",
        )

    def _build_estimator_call(self, recipe: Recipe, *, cv_depth: int, allow_decision_values: bool = False) -> Call:
        base_recipes = ensemble_recipes.get_base_recipes(recipe, self.stats)
        if not base_recipes:
            return self._build_base_model_call(recipe, cv_depth > 0, allow_decision_values)
        if ensemble_recipes.needs_inner_folds(recipe):
            cv_depth += 1
            self._check_class_group_counts(cv_depth + 1)
        splitter = Call(estimators.GroupedStratifiedKFold, INNER_FOLD_COUNT, random_state=_SEED)
        is_time_ordered = self.problem.times is not None
        if is_time_ordered:
            splitter = Call(time_ordered.TimeOrderedKFold, INNER_FOLD_COUNT, random_state=_SEED)
        if recipe.calibration:
            base_estimator = self._build_estimator_call(base_recipes[0], cv_depth=cv_depth, allow_decision_values=True)
            if is_time_ordered:
                return Call(time_ordered.TimeOrderedCalibration, base_estimator, recipe.calibration, cv=splitter)
            return Call(CalibratedClassifierCV, base_estimator, method=recipe.calibration, cv=splitter, ensemble=False)
        members: _Members = []
        for base_recipe in base_recipes:
            prefix = "custom" if is_custom_estimator(base_recipe.model) else (base_recipe.model or "").replace("-", "_")
            name = self._assign_variable(
                f"{prefix}_model", self._build_estimator_call(base_recipe, cv_depth=cv_depth)
            ).text
            member_name = f"{prefix}_{len(members) + 1}" if prefix in dict(members) else prefix
            members.append((member_name, Expression(name)))
        build_ensemble_call = _build_regressor_ensemble if self.problem.is_regression else _build_classifier_ensemble
        return build_ensemble_call(recipe, members, splitter, is_time_ordered)

    def _check_class_group_counts(self, min_group_count: int) -> None:
        """Reject a class with fewer than `min_group_count` groups.

        The engine omits a singleton from its inner validation folds, whereas scikit-learn must predict every row.
        """
        y, group_ids = (
            self.problem.y[self.problem.development_indices],
            self.problem.groups[self.problem.development_indices],
        )
        for class_index, label in enumerate(self.problem.classes):
            if 0 < len(np.unique(group_ids[y == class_index])) < min_group_count:
                raise UsageError(
                    f"The class {label!r} has too few rows for the script's inner cross-validation. "
                    "Remove those rows, or export a single model without calibration."
                )

    def _build_base_model_call(self, recipe: Recipe, is_cross_validated: bool, allow_decision_values: bool) -> Call:
        model, is_bagging = self.fit_model(recipe), recipe.wraps_single_member
        base_recipe = ensemble_recipes.get_estimator_recipe(recipe, self.stats)
        family = registry.get_family(base_recipe, self.stats)
        fitted_estimator = model.inner_estimator.estimator if is_bagging else model.inner_estimator
        self.models.append(model)
        preprocessor = self._build_preprocessor(model.encoder, family, is_cross_validated)
        sampler_calls = self._build_sampler_calls(base_recipe)
        estimator = (
            self._build_custom_estimator_call(base_recipe, fitted_estimator)
            if is_custom_estimator(base_recipe.model)
            else self._build_constructor_call(fitted_estimator)
        )
        if is_bagging:
            bagging_class = type(model.inner_estimator)
            params = _get_non_default_params(bagging_class, ensemble_recipes.resolve_ensemble_params(recipe))
            estimator = Call(bagging_class, estimator, **params, random_state=_SEED)
        if family.get_validation_fraction(fitted_estimator) is not None:
            wrapper = _EARLY_STOPPING_WRAPPERS[self.stats.problem_type]
            pipeline_call = Call(wrapper, preprocessor, estimator, *sampler_calls, random_state=_SEED)
        elif sampler_calls:
            self.scope.add_import("", "imblearn.pipeline")
            pipeline_call = Call(Expression("imblearn.pipeline.make_pipeline"), preprocessor, *sampler_calls, estimator)
        else:
            pipeline_call = Call(make_pipeline, preprocessor, estimator)
        if self.problem.is_regression:
            target_params = {"log_target": base_recipe.log_target, "scaling": family.target_scaling}
            return Call(regression.ScaledTargetRegressor, pipeline_call, **target_params)
        has_usable_response = model.response_method == "probability" or (
            model.response_method == "score" and allow_decision_values
        )
        return pipeline_call if has_usable_response else Call(estimators.ScoreAdapter, pipeline_call)

    def _build_constructor_call(self, estimator: Any) -> Call:
        params = _get_non_default_params(type(estimator), estimator.get_params(deep=False))
        return Call(
            type(estimator), **params | ({"random_state": _SEED} if params.get("random_state") == self.seed else {})
        )

    def _build_custom_estimator_call(self, recipe: Recipe, fitted_estimator: Any) -> Call:
        module, _, name = (recipe.model or "").partition(":")
        weight_params = resampling.get_class_weight_params(
            fitted_estimator, len(getattr(fitted_estimator, "priors", None) or [0])
        )
        if not all(map(is_identifier, [*module.split("."), name])):
            raise UsageError(f"A script cannot import {recipe.model}. Rename the module to a valid identifier.")
        if recipe.weighted and not weight_params:
            raise UsageError(
                f"Cannot export --weighted: {recipe.model} has no class_weight parameter. Use --resampling instead."
            )
        self.custom_modules.add(module)
        expression = f"{module}.{name}"
        expression = (
            f"{expression}()"
            if callable(getattr(importlib.import_module(module), name))
            else f"{self.scope.format_value(clone)}({expression})"
        )
        seed_params = {
            key: _SEED
            for key, value in fitted_estimator.get_params().items()
            if key.endswith("random_state") and value == self.seed
        }
        params = seed_params | recipe.params | (weight_params if recipe.weighted else {})
        return Call(Expression(f"{expression}.set_params"), **params)

    def _build_sampler_calls(self, recipe: Recipe) -> list[Call]:
        sampler_calls, ratio = [], recipe.ratio
        if (method := recipe.resampling) and recipe.model not in registry.BASELINE_MODELS:
            if method == "tomek":
                sampler_calls.append(self._build_function_sampler_call(estimators.resample_without_tomek_links))
            elif method in SMOTE_METHODS:
                sampler_calls.append(
                    self._build_function_sampler_call(
                        samplers.apply_smote,
                        ratio=ratio,
                        borderline=method != "smote",
                        k_neighbors=recipe.smote_neighbors,
                        seed=_SEED,
                    )
                )
            else:
                direction, strategy_function = (
                    ("under", samplers.compute_undersampling_counts)
                    if method == "undersample"
                    else ("over", samplers.compute_oversampling_counts)
                )
                sampler_class = self.scope.add_import(
                    f"imblearn.{direction}_sampling", f"Random{direction.title()}Sampler"
                )
                strategy = Call(partial, strategy_function, ratio=ratio)
                sampler_calls.append(Call(sampler_class, sampling_strategy=strategy, random_state=_SEED))
        if limit := registry.get_subsample_size(recipe, self.stats):
            sampler_calls.append(
                self._build_function_sampler_call(estimators.subsample_stratified, limit=limit, seed=_SEED)
            )
        return sampler_calls

    def _build_function_sampler_call(self, function: Callable[..., Any], **kwargs: Any) -> Call:
        sampler_kwargs: dict[str, Any] = {"kw_args": kwargs} if kwargs else {}
        if self.problem.is_regression:  # The sampler's validation refuses a continuous target.
            sampler_kwargs["validate"] = False
        return Call(self.scope.add_import("imblearn", "FunctionSampler"), func=function, **sampler_kwargs)

    def _build_preprocessor(self, encoder: FeatureEncoder, family: ModelFamily, is_cross_validated: bool) -> Expression:
        """Build the column transformer, in the engine's feature order, on which a forest's sampling depends."""
        steps: list[tuple[Call, Any]] = []
        if sources := encoder.numeric_encoder.sources:
            numeric_features = self.scope.add_constant(
                "NUMERIC_FEATURES", [get_derived_name(self.problem, *source) for source in sources]
            )
            imputer = Call(encoders.NormalizingImputer, round_to_float32=family.is_sensitive_to_ties)
            scalers = [Call(StandardScaler)]
            if count_indices := [index for index, (_, part) in enumerate(sources) if part in text.COUNTED_PATTERNS]:
                scalers.append(
                    Call(
                        FunctionTransformer,
                        estimators.scale_count_features,
                        kw_args={"column_indices": count_indices, "scale": text.COUNT_FEATURE_STD},
                    )
                )
            steps.append(
                (Call(make_pipeline, imputer, *scalers) if family.needs_scaling else imputer, numeric_features)
            )
            if len(encoder.numeric_encoder.indicator_indices):
                steps.append((Call(MissingIndicator, error_on_new=False), numeric_features))
        one_hot_params = {} if family.accepts_fractional_indicators else {"average_unseen": False}
        one_hot = Call(encoders.FrequentOneHotEncoder, **one_hot_params)
        target_encoder = Call(
            encoders.FrequentTargetEncoder,
            cv=Call(estimators.GroupedStratifiedKFold, TARGET_ENCODING_FOLDS, random_state=_SEED),
            **({"target_type": "continuous"} if self.problem.is_regression else {}),
        )
        for (component, column_type), parts in groupby(
            encoder.category_encoders,
            lambda part: (part.features[0].component, self.problem.table.columns[part.column].column_type),
        ):
            names = [part.column for part in parts]
            if column_type == "boolean":
                boolean_encoder = Call(encoders.FrequentOneHotEncoder, keep_rare=True, **one_hot_params)
                steps.append((boolean_encoder, self.scope.add_constant("BOOLEAN_FEATURES", names)))
            elif component == "is":
                steps.append((one_hot, self.scope.add_constant("CATEGORICAL_FEATURES", names)))
            elif is_cross_validated:
                adaptive_encoder = Call(estimators.CardinalityEncoder, one_hot, target_encoder, MAX_ONE_HOT_CATEGORIES)
                steps += [(adaptive_encoder, [name]) for name in names]
            else:
                steps.append((target_encoder, self.scope.add_constant("HIGH_CARDINALITY_FEATURES", names)))
        steps += [(_build_vectorizer_call(part, family), part.column) for part in encoder.text_encoders if part.terms]
        sparse = bool(encoder.text_encoders) and not encoder.is_dense
        transformer = Call(make_column_transformer, *steps, sparse_threshold=int(sparse))
        return self._assign_variable(
            "scaling_preprocessor" if family.needs_scaling and sources else "preprocessor", transformer
        )

    def _assign_variable(self, name: str, value: Call) -> Expression:
        return define_variable(self.variables, name, value, key=self.scope.format_value)


def get_derived_name(problem: Problem, name: str, component: str) -> str:
    """Return the script's column name for the numeric `component` of column `name`."""
    derived_name = name if component == "value" else f"{name} {component}"
    while component != "value" and derived_name in problem.table.columns:
        derived_name += "_"
    return derived_name


def _build_classifier_ensemble(recipe: Recipe, members: _Members, splitter: Call, is_time_ordered: bool) -> Call:
    assert recipe.ensemble_method
    if recipe.ensemble_method.has_final_estimator:
        final_estimator = Call(LogisticRegression, **ensemble_recipes.get_stacking_params(recipe))
        stacking_class = time_ordered.TimeOrderedStacking if is_time_ordered else StackingClassifier
        return Call(stacking_class, members, final_estimator, cv=splitter)
    if recipe.ensemble_method.counts_votes:
        return Call(estimators.HardVotingClassifier, members, voting="soft")
    if ensemble_recipes.needs_inner_folds(recipe):
        return Call(estimators.WeightedVotingClassifier, members, cv=splitter)
    if "temperature" in recipe.params:
        return Call(estimators.TemperedVotingClassifier, members, **recipe.params)
    return Call(VotingClassifier, members, voting="soft", **recipe.params)


def _build_regressor_ensemble(recipe: Recipe, members: _Members, splitter: Call, is_time_ordered: bool) -> Call:
    assert recipe.ensemble_method
    if recipe.ensemble_method.has_final_estimator:
        stacking_class = regression.TimeOrderedStackingRegressor if is_time_ordered else StackingRegressor
        return Call(stacking_class, members, Call(LinearRegression, positive=True), cv=splitter)
    if ensemble_recipes.needs_inner_folds(recipe):
        return Call(regression.WeightedVotingRegressor, members, cv=splitter)
    return Call(VotingRegressor, members, **recipe.params)


def _build_vectorizer_call(text_encoder: text.TextEncoder, family: ModelFamily) -> Call:
    ngram_params = (
        {"analyzer": "char_wb", "ngram_range": text.CHAR_NGRAM_RANGE} if text_encoder.analyzer == "char_wb" else {}
    )
    vectorizer_params: dict[str, Any] = ngram_params | {"min_df": text.MIN_DOCUMENT_FREQUENCY}
    if family.max_terms is None:
        return Call(TfidfVectorizer, **vectorizer_params, sublinear_tf=True)
    selector = Call(SelectKBest, estimators.rank_terms, k=family.max_terms)
    if text_encoder.idf is None:
        return Call(make_pipeline, Call(CountVectorizer, **vectorizer_params, binary=True), selector)
    return Call(
        make_pipeline, Call(CountVectorizer, **vectorizer_params), selector, Call(TfidfTransformer, sublinear_tf=True)
    )


def _get_non_default_params(estimator_type: type, params: dict[str, Any]) -> dict[str, Any]:
    defaults = inspect.signature(estimator_type).parameters
    return {name: value for name, value in params.items() if repr(value) != repr(defaults[name].default)}
