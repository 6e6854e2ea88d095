"""A multilayer perceptron, with weight averaging and early stopping on a given validation set."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from engine.array_models.base import Array
from engine.array_models.basis_functions import Ramps, apply_layers, map_row_blocks, scale_and_clip
from engine.estimators.base import (
    MAX_SCALING_ROWS,
    OutputClassifier,
    OutputEstimator,
    OutputRegressor,
    encode_validation_set,
    fit_knots,
    fit_robust_scaling,
    require_positive,
)
from engine.estimators.network_optimizer import NetworkOptimizer, flush_tiny_values

MAX_RAMP_COUNT = 320
MIN_BATCH_SIZE = 32
MIN_CLASS_FRACTION = 1e-6
WARMUP_STEPS = 10
AVERAGING_INTERVAL = 4  # In steps. The penalties are applied at the same interval.
AVERAGING_WARMUP_STEPS = 24
MIN_EPOCH_BATCHES = 8
MAX_EPOCH_BATCHES = 100
MAX_VALIDATION_ROWS = 10_000


@dataclass(eq=False, repr=False, kw_only=True)
class NetworkEstimator(OutputEstimator):
    """A ReLU network on the scaled, softly clipped features and on `n_bins` ramps of each continuous one.

    An epoch is a pass over the rows, limited to between `MIN_EPOCH_BATCHES` and `MAX_EPOCH_BATCHES` batches. The
    model is a moving average of the weights, which acts as a decaying learning rate.
    """

    hidden_layer_sizes: Sequence[int] | int = (96, 64)
    n_bins: int = 6
    ramp_scale: float = 0.6  # The height of a ramp, relative to a feature's standard deviation.
    learning_rate_init: float = 0.02
    batch_size: int = 256
    max_iter: int = 100  # Epochs.
    alpha: float = 0.0  # The L2 penalty of each batch's summed loss.
    weight_decay: float = 0.15  # Decoupled, as in AdamW.
    input_penalty: float = 0.03  # A decoupled group lasso, which removes the inputs that do not help.
    averaging_decay: float = 0.7  # Per epoch. 0 disables averaging.
    early_stopping: bool = False
    n_iter_no_change: int = 10
    tol: float = 0.001  # The relative decrease of the validation loss that counts as a change.
    validation_fraction: float = 0.1  # For the caller, which passes these rows as `X_val`.

    def fit(
        self,
        X: Any,
        y: Array,
        sample_weight: Array | None = None,
        X_val: Any = None,
        y_val: Array | None = None,
        sample_weight_val: Array | None = None,
    ) -> Self:
        for name in ("batch_size", "max_iter", "n_iter_no_change"):
            require_positive(name, getattr(self, name), int)
        require_positive("learning_rate_init", self.learning_rate_init)
        if type(self.n_bins) is not int or not 0 <= self.n_bins <= MAX_RAMP_COUNT:
            raise ValueError(f"n_bins must be an integer from 0 to {MAX_RAMP_COUNT}; got {self.n_bins!r}")
        for name in ("ramp_scale", "alpha", "weight_decay", "input_penalty", "averaging_decay", "tol"):
            if type(value := getattr(self, name)) not in (int, float) or value < 0:
                raise ValueError(f"{name} must be a non-negative number; got {value!r}")
        if self.averaging_decay >= 1:
            raise ValueError(f"averaging_decay must be less than 1; got {self.averaging_decay!r}")
        targets, weights = self.encode_target(y, sample_weight)
        self.centers_, self.scales_ = fit_robust_scaling(X)
        matrix, sample = self._scale_features(X), slice(None, None, 1 + len(X) // MAX_SCALING_ROWS)
        self.knots_ = fit_knots(matrix[sample], targets[sample], self.n_bins + 1, MAX_RAMP_COUNT // max(self.n_bins, 1))
        self._ramps = Ramps.from_knots(self.knots_)
        validation_set = encode_validation_set(self, X_val, y_val, sample_weight_val)
        with threadpool_limits(1, "blas"):  # Training magnifies rounding errors, which depend on the thread count.
            self._select_epoch(self._iter_epochs(matrix, targets, weights), validation_set)
        return self

    def _select_epoch(
        self,
        epochs: Iterator[tuple[list[Array], list[Array]]],
        validation_set: tuple[Array, Array, Array | None] | None,
    ) -> None:
        """Keep the layers of the last of `epochs`, or of the best on `validation_set`."""
        if validation_set:
            X_val, y_val, sample_weight_val = validation_set
            rows = slice(None, None, math.ceil(len(X_val) / MAX_VALIDATION_ROWS))
            validation_matrix, validation_targets = (
                self._ramps.append_to(self._scale_features(X_val[rows])),
                y_val[rows],
            )
            validation_weights = None if sample_weight_val is None else sample_weight_val[rows]
        best_loss = reference_loss = np.inf
        checkpoints = getattr(self, "checkpoints", {})  # The caller can request the layers after given epochs.
        last_change_epoch = 0
        for epoch, layers in enumerate(epochs, 1):
            if epoch in checkpoints:
                checkpoints[epoch] = layers
            if not validation_set:
                self.n_iter_, (self.coefs_, self.intercepts_) = epoch, layers
                continue
            row_losses = self._compute_row_losses(apply_layers(validation_matrix, *layers), validation_targets)
            loss = np.average(row_losses, weights=validation_weights)
            if loss < best_loss or epoch == 1:
                best_loss, self.n_iter_, (self.coefs_, self.intercepts_) = loss, epoch, layers
            if loss < reference_loss * (1 - self.tol):
                reference_loss, last_change_epoch = loss, epoch
            if epoch - last_change_epoch >= self.n_iter_no_change:
                break

    def compute_outputs(self, X: Any) -> Array:
        return map_row_blocks(
            lambda block: apply_layers(
                self._ramps.append_to(scale_and_clip(block, self.centers_, self.scales_)), self.coefs_, self.intercepts_
            ),
            X,
        )

    def _scale_features(self, X: Array) -> Array:
        return map_row_blocks(lambda block: scale_and_clip(block, self.centers_, self.scales_).astype(np.float32), X)

    def _compute_row_losses(self, outputs: Array, targets: Array) -> Any:
        if not hasattr(self, "classes_"):
            return (outputs[:, 0] - targets) ** 2
        margins = outputs if outputs.shape[1] > 1 else np.hstack([np.zeros_like(outputs), outputs])
        return np.logaddexp.reduce(margins, axis=1) - margins[np.arange(len(targets)), targets]

    def _create_optimizer(self, input_count: int, outputs: Array, row_weights: Array) -> NetworkOptimizer:
        """Return an optimizer whose network predicts the mean of the target `outputs`."""
        hidden_sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        for size in hidden_sizes:
            require_positive("each of hidden_layer_sizes", size, int)
        is_classifier, rng = hasattr(self, "classes_"), np.random.default_rng(self.random_state)
        optimizer = NetworkOptimizer([input_count, *hidden_sizes, outputs.shape[1]], is_classifier, rng)
        means = np.average(outputs, axis=0, weights=row_weights)
        if is_classifier:
            means = means.clip(MIN_CLASS_FRACTION, 1 - MIN_CLASS_FRACTION)
            means = np.log(means if len(means) > 1 else means / (1 - means))
        optimizer.layers[-1][-1] = means
        return optimizer

    def _iter_epochs(
        self, matrix: Array, targets: Array, weights: Array | None
    ) -> Iterator[tuple[list[Array], list[Array]]]:
        """Train for `max_iter` epochs, and yield the averaged (weights, biases) of the layers after each."""
        row_indices = np.arange(len(matrix)) if weights is None else np.flatnonzero(weights)
        batch_size = min(self.batch_size, max(len(row_indices) // MIN_EPOCH_BATCHES, MIN_BATCH_SIZE), len(row_indices))
        batch_count = min(max(len(row_indices) // batch_size, MIN_EPOCH_BATCHES), MAX_EPOCH_BATCHES)
        row_weights = np.ones(len(matrix)) if weights is None else weights / weights[row_indices].mean()
        row_weights, class_count = (row_weights / batch_size).astype(np.float32), len(getattr(self, "classes_", ()))
        outputs = np.eye(class_count, dtype=np.float32)[targets] if class_count > 2 else targets[:, None].astype("f")
        input_means = self._ramps.append_to(matrix[:: 1 + len(matrix) // MAX_SCALING_ROWS]).mean(axis=0)
        input_scales = np.where(np.arange(len(input_means)) < matrix.shape[1], 1, self.ramp_scale).astype(np.float32)
        optimizer = self._create_optimizer(len(input_means), outputs, row_weights)
        rng, queue, averages = np.random.default_rng(self.random_state), row_indices[:0], optimizer.layers
        for _ in range(self.max_iter):
            while len(queue) < batch_count * batch_size:
                queue = np.append(queue, rng.permutation(row_indices))
            epoch_rows, queue = np.split(queue, [batch_count * batch_size])
            for rows in epoch_rows.reshape(batch_count, batch_size):
                inputs = self._ramps.append_to(matrix[rows])
                inputs -= input_means
                inputs *= input_scales
                gradients = optimizer.compute_gradients(inputs, outputs[rows], row_weights[rows])
                for gradient, layer in zip(gradients, optimizer.layers, strict=True) if self.alpha else ():
                    gradient[:-1] += self.alpha / batch_size * layer[:-1]
                learning_rate = self.learning_rate_init * min((optimizer.step_count + 1) / WARMUP_STEPS, 1)
                optimizer.apply_gradients(gradients, learning_rate)
                if (step_count := optimizer.step_count) % AVERAGING_INTERVAL == 0:
                    total_rate = AVERAGING_INTERVAL * learning_rate
                    optimizer.shrink_weights(total_rate * self.weight_decay, total_rate * self.input_penalty)
                    decay = self.averaging_decay ** (AVERAGING_INTERVAL / batch_count)
                    decay = min(decay, step_count / (step_count + AVERAGING_WARMUP_STEPS))
                    averages = [
                        flush_tiny_values(new + decay * (old - new))
                        for old, new in zip(averages, optimizer.layers, strict=True)
                    ]
            first_weights = averages[0][:-1] * input_scales[:, None]
            yield (
                [first_weights, *(layer[:-1] for layer in averages[1:])],
                [averages[0][-1] - input_means @ first_weights, *(layer[-1] for layer in averages[1:])],
            )


@dataclass(eq=False, repr=False, kw_only=True)
class NetworkClassifier(OutputClassifier, NetworkEstimator):
    """Minimizes the log loss."""


class NetworkRegressor(OutputRegressor, NetworkEstimator):
    """Minimizes the squared error of a standardized target."""
