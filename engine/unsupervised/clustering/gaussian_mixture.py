"""Gaussian mixture fitting and selection over k and covariance type."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from engine.runtime.job import Job
from engine.runtime.tasks import SharedValue, Task
from engine.schema.clusters import DEFAULT_MAX_K
from engine.schema.exceptions import UsageError
from engine.schema.steps.gmm import COVARIANCE_TYPES, FitScore, Params
from engine.schema.steps.hyperparameters import CovarianceType, MixtureHyperparameters
from engine.tables.array_types import Array
from engine.unsupervised.clustering.cluster_models import MixtureModel
from engine.unsupervised.clustering.kmeans import find_knee, get_k_values
from engine.unsupervised.clustering.kmeans_model import get_cluster_names
from engine.unsupervised.dataset import UnsupervisedDataset
from engine.unsupervised.scaling import NumericScaler

MAX_FIT_ROWS = 5000
LOW_DENSITY_FRACTION = 0.05
_MIN_ROWS_PER_COMPONENT = 10
_MAX_REFINEMENT_CELLS = 5000  # Up to this size, refining to a tight tolerance has negligible cost.
_MAX_CONFIDENCE_LOSS = 0.02
_CHUNK_ROWS = 20_000
_VARIANCE_FLOOR = 2e-4  # Relative to the smallest nonzero feature variance.
# Relative to the spacing of adjacent values: the minimum at which two components fit no better than one.
_JITTER_FACTOR = 0.32


@dataclass(frozen=True)
class MixtureFit:
    """The best model at one k. `component_order` lists its components by descending cluster size."""

    model: GaussianMixture
    component_order: Array
    best_score: FitScore
    scores: list[FitScore]
    is_nondegenerate: bool  # Every component has enough rows to estimate its covariance.
    labels: Array
    confidence: Array
    low_density_mask: Array  # The `LOW_DENSITY_FRACTION` of rows with the lowest density.
    initial_lower_bound: float  # The mean log-likelihood before EM, which identifies the initialization.


def fit_mixture_model(job: Job, dataset: UnsupervisedDataset, k: int | None, params: Params) -> MixtureModel:
    """Fit the same mixture as the `gmm` step and return it as a model for new rows."""
    mixture = fit_selected_mixture(job, dataset, k, params)
    names = get_cluster_names(dataset, mixture.labels, params.cluster_names)
    names += [f"empty cluster {index}" for index in range(len(names), len(mixture.component_order))]
    return MixtureModel(dataset.scaler, mixture.model, mixture.component_order, names)


def fit_selected_mixture(job: Job, dataset: UnsupervisedDataset, k: int | None, params: Params) -> MixtureFit:
    """Fit a mixture with `k` components, or select k by BIC if `k` is None."""
    mixtures = job.gather_results(
        create_mixture_tasks(dataset, [k] if k else get_mixture_k_values(dataset), params), "fit"
    )
    return mixtures[0 if k else select_mixture_k(mixtures) - 1]


def get_mixture_k_values(dataset: UnsupervisedDataset) -> list[int]:
    """Return the k values to sweep, limited by `_MIN_ROWS_PER_COMPONENT`."""
    return get_k_values(dataset)[: max(2, dataset.row_count // _MIN_ROWS_PER_COMPONENT)]


def create_mixture_tasks(dataset: UnsupervisedDataset, k_values: list[int], params: Params) -> list[Task[MixtureFit]]:
    """Return one `fit_mixture` task for each of `k_values`, all on the same jittered sample."""
    hyperparameters = params.parse_hyperparameters(dataset.study.seed)
    dataset.validate_k(max(k_values))
    fit_indices = dataset.sample_indices(MAX_FIT_ROWS)
    if max(k_values) > len(fit_indices):
        raise UsageError(
            f"--k {max(k_values):,} exceeds the {len(fit_indices):,} rows used for fitting. Choose a smaller --k.",
            option="k",
        )
    fit_points = SharedValue(build_fit_points(dataset))
    numeric_scalers = [
        column_scaler for column_scaler in dataset.scaler.column_scalers if isinstance(column_scaler, NumericScaler)
    ]
    log_jacobian = float(
        sum(
            column_scaler.compute_log_jacobian(dataset.columns[column_scaler.column])[fit_indices].sum()
            for column_scaler in numeric_scalers
        )
    )
    return [
        Task(fit_mixture, fit_points, dataset.points, k, hyperparameters, log_jacobian, fit_count=1) for k in k_values
    ]


def build_fit_points(dataset: UnsupervisedDataset) -> Array:
    """Return the jittered sample of `dataset` that mixtures are fitted on."""
    points = dataset.points.value[dataset.sample_indices(MAX_FIT_ROWS)]
    noise = np.random.default_rng(dataset.study.seed).normal(size=points.shape)
    noise *= compute_jitter_scales(dataset)
    jittered_points: Array = points + noise
    return jittered_points


def compute_jitter_scales(dataset: UnsupervisedDataset) -> Array:
    """Return the jitter standard deviation of each dimension.

    Jitter prevents components from collapsing onto frequently repeated values.
    """
    points = dataset.points.value[dataset.sample_indices(MAX_FIT_ROWS)]
    scales = np.full(points.shape[1], _JITTER_FACTOR * np.sqrt(2))
    for column_scaler, span in zip(dataset.scaler.column_scalers, dataset.scaler.get_spans(), strict=True):
        if isinstance(column_scaler, NumericScaler):
            values, counts = np.unique(points[:, span], return_counts=True)
            scales[span] = 0
            if len(values) > 1 and counts.max() >= max(0.1 * len(points), 5):
                scales[span] = max(_JITTER_FACTOR * np.median(np.diff(values)), 0.25 * points[:, span].std())
    return scales


def select_mixture_k(mixtures: list[MixtureFit]) -> int:
    """Return the k with the lowest BIC, ignoring components that only correct for non-Gaussian cluster shapes.

    `mixtures` is ordered by k, starting at 1. Components beyond the knee are ignored if they overlap the others,
    or if BIC decreases at a diminishing rate until the end of the sweep.
    """
    bics = np.array([mixture.best_score.bic for mixture in mixtures])
    best_k = int(np.argmin(np.where([mixture.is_nondegenerate for mixture in mixtures], bics, np.inf))) + 1
    knee = find_knee(bics[:best_k]) or best_k
    if best_k < knee + 2:
        return best_k
    mean_confidences = np.array([mixture.confidence.mean() for mixture in mixtures[knee - 1 : best_k]])
    separated_mask = np.logical_and.accumulate(mean_confidences >= mean_confidences[0] - _MAX_CONFIDENCE_LOSS)
    if mean_confidences[-1] < mean_confidences[0] - _MAX_CONFIDENCE_LOSS:
        best_k = knee + int(np.argmin(bics[knee - 1 : best_k][separated_mask]))
    bic_decreases = -np.diff(bics[:best_k])
    return knee if best_k >= DEFAULT_MAX_K - 1 and bic_decreases[-1] < bic_decreases.mean() / 2 else best_k


def fit_mixture(
    fit_points: Array, points: Array, k: int, hyperparameters: MixtureHyperparameters, log_jacobian: float
) -> MixtureFit:
    """Fit the given covariance type, or each feasible one, on `fit_points` and assign `points` with the best model.

    `log_jacobian` converts the log-likelihood from scaled units to the original units.
    """
    row_count, dimension_count = fit_points.shape
    covariance_types = (
        [hyperparameters.covariance_type]
        if hyperparameters.covariance_type
        else [
            candidate for candidate in COVARIANCE_TYPES if _count_parameters(candidate, k, dimension_count) < row_count
        ]
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Reported by `FitScore.converged`.
        kmeans = KMeans(k, n_init=4 if k > 1 else 1, random_state=hyperparameters.random_state).fit(fit_points)
        models = [
            _run_em(_initialize_mixture(kmeans, covariance_type, fit_points), hyperparameters, fit_points)
            for covariance_type in covariance_types or ["spherical"]
        ]
        scores = [_score_mixture(model, fit_points, log_jacobian) for model in models]
        best_index = min(
            range(len(models)),
            key=lambda index: (not _is_nondegenerate(models[index], row_count), round(scores[index].bic, 3)),
        )
        model = models[best_index]
        initial_lower_bound = float(model.lower_bounds_[0])
        has_default_stopping = hyperparameters.tol is None and hyperparameters.max_iter is None
        if has_default_stopping and hyperparameters.reg_covar is None and fit_points.size <= _MAX_REFINEMENT_CELLS:
            refined_score = _score_mixture(
                model.set_params(warm_start=True, tol=1e-6, max_iter=40).fit(fit_points), fit_points, log_jacobian
            )
            converged = scores[best_index].converged or refined_score.converged
            scores[best_index] = refined_score.replace(
                iteration_count=scores[best_index].iteration_count + refined_score.iteration_count, converged=converged
            )
    chunks = [points[start : start + _CHUNK_ROWS] for start in range(0, len(points), _CHUNK_ROWS)]
    assignments = [
        (probabilities.argmax(axis=1), probabilities.max(axis=1)) for probabilities in map(model.predict_proba, chunks)
    ]
    labels, confidence = map(np.concatenate, zip(*assignments, strict=True))
    log_density = np.concatenate([model.score_samples(chunk) for chunk in chunks])
    component_order = np.argsort(-np.bincount(labels, minlength=k), kind="stable")
    labels = np.argsort(component_order).astype(np.int32)[labels]
    low_density_mask = log_density < np.quantile(log_density, LOW_DENSITY_FRACTION)
    return MixtureFit(
        model,
        component_order,
        scores[best_index],
        scores,
        _is_nondegenerate(model, row_count),
        labels,
        confidence,
        low_density_mask,
        initial_lower_bound,
    )


def _initialize_mixture(kmeans: KMeans, covariance_type: CovarianceType, fit_points: Array) -> GaussianMixture:
    """Return an unfitted mixture initialized with the centers of `kmeans` and isotropic precisions."""
    k, dimension_count = kmeans.cluster_centers_.shape
    variances = fit_points.var(axis=0)
    # A floor far below the largest feature variance would be lost to rounding error.
    positive_variances: list[float] = variances[variances > 0].tolist()
    min_variance, max_variance = min(positive_variances, default=1.0), float(variances.max())
    variance_floor = max(_VARIANCE_FLOOR * min_variance, 1e-12 * max_variance)
    unit_precisions = {"spherical": np.ones(k), "diag": np.ones((k, dimension_count)), "tied": np.eye(dimension_count)}
    weights = np.bincount(kmeans.labels_, minlength=k) + 1e-3
    return GaussianMixture(
        k,
        covariance_type=covariance_type,
        tol=2e-4 if fit_points.size <= _MAX_REFINEMENT_CELLS else 1e-3,
        reg_covar=float(variance_floor),
        weights_init=weights / weights.sum(),
        means_init=kmeans.cluster_centers_,
        precisions_init=(
            np.tile(np.eye(dimension_count), (k, 1, 1))
            if covariance_type == "full"
            else unit_precisions[covariance_type]
        )
        / (kmeans.inertia_ / fit_points.size + variance_floor),
    )


def _run_em(model: GaussianMixture, hyperparameters: MixtureHyperparameters, fit_points: Array) -> GaussianMixture:
    """Fit `model` with those `hyperparameters` that are set."""
    model.set_params(**{name: value for name, value in hyperparameters.to_dict().items() if value is not None})
    if hyperparameters.n_init or hyperparameters.init_params:  # Fixed initial values would override these.
        model.set_params(weights_init=None, means_init=None, precisions_init=None)
    try:
        return model.fit(fit_points)
    except ValueError as error:
        if hyperparameters.reg_covar is None:
            raise
        message = f"A covariance matrix is singular with --param reg_covar={hyperparameters.reg_covar:g}. Increase it."
        raise UsageError(message, option="param") from error


def _count_parameters(covariance_type: CovarianceType, k: int, dimension_count: int) -> int:
    matrix_parameter_count = dimension_count * (dimension_count + 1) // 2
    return (
        {
            "spherical": k,
            "diag": k * dimension_count,
            "tied": matrix_parameter_count,
            "full": k * matrix_parameter_count,
        }[covariance_type]
        + k * dimension_count
        + k
        - 1
    )


def _score_mixture(model: GaussianMixture, fit_points: Array, log_jacobian: float) -> FitScore:
    return FitScore(
        model.n_components,
        model.covariance_type,
        float(model.bic(fit_points) - 2 * log_jacobian),
        float(model.aic(fit_points) - 2 * log_jacobian),
        float(model.score(fit_points) * len(fit_points) + log_jacobian),
        bool(model.converged_),
        int(model.n_iter_),
    )


def _is_nondegenerate(model: GaussianMixture, row_count: int) -> bool:
    min_component_size = {"tied": 0, "full": model.n_features_in_ + 1}.get(model.covariance_type, 3)
    return bool(model.n_components == 1 or model.weights_.min() * row_count >= min_component_size)
