"""Checks that the components of a decoded predictor fit one another: their counts, indices and ranges."""

from typing import TYPE_CHECKING, Any

import numpy as np

from engine.array_models import estimators
from engine.array_models.base import require, require_count, require_indices
from engine.array_models.target_transform import TransformedRegressor
from engine.persistence import predictors
from engine.preprocessing.feature_encoder import FeatureEncoder
from engine.training import ensemble_estimators
from engine.training.calibration import CalibratedClassifier

if TYPE_CHECKING:
    from engine.unsupervised.anomaly.detector import AnomalyDetector
    from engine.unsupervised.scaling import FeatureScaler

_MAX_SIGNIFICANT_DIGITS = 17


def validate_predictor(predictor: predictors.Predictor) -> None:
    """Raise `ValueError` if `predictor` is inconsistent."""
    outcome_count = len(predictor.outcomes)
    match predictor:
        case predictors.ClassifierPredictor(model=model):
            require_count("classes", model.output_count, outcome_count)
            require(0 <= predictor.positive_index < outcome_count, f"positive_index is {predictor.positive_index}")
            _validate_encoder(model.encoder)
            _validate_estimator(model.estimator, len(model.encoder.get_features()), outcome_count)
        case predictors.RegressorPredictor(model=model):
            require_count("outputs", model.output_count, 1)
            predictor.intervals.validate()
            _validate_encoder(model.encoder)
            _validate_estimator(model.estimator, len(model.encoder.get_features()), 1)
        case predictors.KMeansPredictor(model=kmeans):
            require_count("centers", len(kmeans.centers), outcome_count)
            require_count("features", kmeans.centers.shape[1], _count_dimensions(kmeans.scaler))
        case predictors.MixturePredictor(model=mixture):
            require_count("components", mixture.model.validate(_count_dimensions(mixture.scaler)), outcome_count)
            require(sorted(mixture.component_order) == list(range(outcome_count)), "component_order is no permutation")
        case predictors.AnomalyPredictor(model=detector):
            _validate_detector(detector)


def _count_dimensions(scaler: FeatureScaler) -> int:
    return sum(column_scaler.dimension_count for column_scaler in scaler.column_scalers)


def _validate_detector(detector: AnomalyDetector) -> None:
    from engine.unsupervised.anomaly.column_statistics import CategoricalStatistics

    require_count("outputs", detector.forest.validate(len(detector.column_statistics)), 1)
    for statistics in detector.column_statistics:
        if isinstance(statistics, CategoricalStatistics):
            require_count("frequencies", len(statistics.frequencies), len(statistics.categories) + 2)
            require((statistics.frequencies > 0).all(), "a frequency is not positive")
        else:
            digit_count = statistics.significant_digits
            require(0 < digit_count <= _MAX_SIGNIFICANT_DIGITS, f"significant_digits is {digit_count}")


def _validate_encoder(encoder: FeatureEncoder) -> None:
    if isinstance(encoder, ensemble_estimators.JointEncoder):
        for member_encoder in encoder.encoders:
            _validate_encoder(member_encoder)
        return
    numeric_encoder = encoder.numeric_encoder
    require_count("fill values", len(numeric_encoder.fill_values), len(numeric_encoder.sources))
    require_indices("indicator_indices", numeric_encoder.indicator_indices, len(numeric_encoder.sources))
    require((numeric_encoder.origins is None) == (numeric_encoder.units is None), "origins or units is missing")
    for category_encoder in encoder.category_encoders:
        require_count("lookup rows", len(category_encoder.lookup), len(category_encoder.categories) + 1)
        require_count("lookup columns", category_encoder.lookup.shape[1], len(category_encoder.features))
    for text_encoder in encoder.text_encoders:
        if text_encoder.idf is not None:
            require_count("IDF weights", len(text_encoder.idf), len(text_encoder.terms))


def _validate_estimator(estimator: Any, feature_count: int, output_count: int) -> None:
    """Check a regressor if `output_count` is 1, and otherwise a classifier."""
    require(hasattr(estimator, "classes_") == (output_count > 1), "an estimator is for another problem type")
    if output_count == 1:
        _validate_regressor(estimator, feature_count)
    else:
        _validate_classifier(estimator, feature_count, output_count)


def _validate_regressor(estimator: Any, feature_count: int) -> None:
    match estimator:
        case estimators.ArrayRegressor():
            require_count("outputs", estimator.model.validate(feature_count), 1)
        case TransformedRegressor(target_transform=transform):
            parameters = [transform.center, transform.scale, transform.log_shift or 0, transform.max_log]
            require(np.isfinite(parameters).all() and transform.scale > 0, "target_transform is invalid")
            _validate_estimator(estimator.estimator, feature_count, 1)
        case estimators.BaggedRegressor():
            require(estimator.members, "members is empty")
            for member in estimator.members:
                require_indices("features", member.features, feature_count)
                _validate_estimator(member.estimator, len(member.features), 1)
        case ensemble_estimators.EnsembleRegressor():
            _validate_ensemble(estimator, feature_count, 1)


def _validate_classifier(estimator: Any, feature_count: int, class_count: int) -> None:
    """Check a classifier of `feature_count` features, whose classes must be indices below `class_count`."""
    classes = np.asarray(estimator.classes_)
    require_indices("classes", classes, class_count)
    require(0 < len(classes) == len(np.unique(classes)), "classes is empty or has duplicates")
    margin_count = _count_margins(len(classes))
    match estimator:
        case estimators.ProbabilityClassifier():
            require_count("outputs", estimator.model.validate(feature_count), len(classes))
        case estimators.MarginClassifier():
            require_count("outputs", estimator.model.validate(feature_count), margin_count)
        case estimators.BaggedClassifier():
            require(estimator.members, "members is empty")
            for member in estimator.members:
                require_indices("features", member.features, feature_count)
                _validate_classifier(member.estimator, len(member.features), len(classes))
        case CalibratedClassifier():
            require_count("calibrators", len(estimator.calibrators), margin_count)
            _validate_classifier(estimator.estimator, feature_count, class_count)
        case ensemble_estimators.EnsembleClassifier():
            require_count("classes", estimator.output_count, class_count)
            _validate_ensemble(estimator, feature_count, class_count)


def _validate_ensemble(
    ensemble: ensemble_estimators.EnsembleClassifier | ensemble_estimators.EnsembleRegressor,
    feature_count: int,
    output_count: int,
) -> None:
    require(ensemble.members, "members is empty")
    for member in ensemble.members:
        require(0 <= member.start <= member.stop <= feature_count, f"a member spans {member.start}:{member.stop}")
        _validate_estimator(member.estimator, member.stop - member.start, output_count)
    if isinstance(ensemble.combiner, ensemble_estimators.TemperedVotingCombiner):
        require(ensemble.combiner.temperature > 0, "temperature is not positive")
    match ensemble.combiner:
        case ensemble_estimators.SoftVotingCombiner(weights=list(weights)):
            require_count("weights", len(weights), len(ensemble.members))
            require(sum(weights) > 0, "the sum of weights is not positive")
        case ensemble_estimators.StackingCombiner(final_estimator=final_estimator):
            _validate_estimator(final_estimator, len(ensemble.members) * _count_margins(output_count), output_count)


def _count_margins(class_count: int) -> int:
    return 1 if class_count == 2 else class_count
