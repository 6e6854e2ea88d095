"""Backpropagation for a ReLU network, with Muon for its hidden layers and Adam for its output layer.

Muon (Jordan et al., 2024) orthogonalizes each layer's momentum, and needs a fraction of Adam's steps.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from engine.array_models.base import Array, compute_sigmoid, compute_softmax

MOMENTUM = 0.8
ADAM_SQUARE_DECAY = 0.95
ADAM_EPSILON = 1e-7
MUON_UPDATE_RMS = 0.2  # That of Adam, so that both take the same learning rate.
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 3
INITIAL_WEIGHT_SCALE = 0.5
INITIAL_BIAS_SCALE = 0.1
MIN_GRADIENT_NORM = 1e-12
FLUSH_OFFSET = 1e-8


def flush_tiny_values(array: Array) -> Array:
    """Round values under about 1e-15 to 0, in place. They would become subnormal, which is slow on some CPUs."""
    array += FLUSH_OFFSET
    array -= FLUSH_OFFSET
    return array


def orthogonalize_matrix(matrix: Array) -> Array:
    """Return `matrix` with its larger singular values about equal, at a Frobenius norm of 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (np.linalg.norm(matrix) + MIN_GRADIENT_NORM)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = gram @ gram.T
        polynomial *= quintic
        gram *= cubic
        polynomial += gram
        polynomial.flat[:: len(gram) + 1] += linear
        matrix = polynomial @ matrix
    matrix /= np.linalg.norm(matrix) + MIN_GRADIENT_NORM
    return matrix


class NetworkOptimizer:
    """A float32 network in training. Each of `layers` is (inputs + 1) × outputs, with the biases in its last row.

    It minimizes the log loss if `is_classifier`, and otherwise half the squared error.
    """

    def __init__(self, unit_counts: Sequence[int], is_classifier: bool, rng: np.random.Generator) -> None:
        self.layers = [
            np.vstack(
                [
                    rng.normal(0, INITIAL_WEIGHT_SCALE / math.sqrt(input_count), (input_count, output_count)),
                    rng.normal(0, INITIAL_BIAS_SCALE, output_count),
                ],
                dtype=np.float32,
            )
            for input_count, output_count in pairwise(unit_counts)
        ]
        self.layers[-1][:] = 0
        self.step_count = 0
        self._is_classifier = is_classifier
        self._momenta = [np.zeros_like(layer) for layer in self.layers]
        self._squared_gradients = np.zeros_like(self.layers[-1])

    def compute_gradients(self, inputs: Array, targets: Array, row_weights: Array) -> list[Array]:
        """Return each layer's gradient of the row losses, summed with `row_weights`. `targets` is rows × outputs."""
        activations = [inputs]
        for index, layer in enumerate(self.layers, 1):
            outputs = activations[-1] @ layer[:-1]
            outputs += layer[-1]
            if index < len(self.layers):
                activations.append(np.maximum(outputs, 0, out=outputs))
        if self._is_classifier:
            outputs = compute_softmax(outputs) if outputs.shape[1] > 1 else compute_sigmoid(outputs)
        errors = flush_tiny_values((outputs - targets) * row_weights[:, None])
        gradients, ones = [np.empty_like(layer) for layer in self.layers], np.ones(len(inputs), np.float32)
        for index in reversed(range(len(self.layers))):
            np.matmul(activations[index].T, errors, out=gradients[index][:-1])
            gradients[index][-1] = ones @ errors
            if index:
                errors = np.dot(errors, self.layers[index][:-1].T)
                errors *= activations[index] > 0
        return gradients

    def apply_gradients(self, gradients: Sequence[Array], learning_rate: float) -> None:
        """Take one step against `gradients`."""
        self.step_count += 1
        for momentum, gradient in zip(self._momenta, gradients, strict=True):
            momentum *= MOMENTUM
            momentum += gradient
        for layer, momentum, gradient in zip(self.layers[:-1], self._momenta, gradients, strict=False):
            update = orthogonalize_matrix(gradient + MOMENTUM * momentum)
            update *= learning_rate * MUON_UPDATE_RMS * math.sqrt(layer.size)
            layer -= update
        self._squared_gradients *= ADAM_SQUARE_DECAY
        self._squared_gradients += gradients[-1] ** 2
        mean_factor = (1 - MOMENTUM) / (1 - MOMENTUM**self.step_count)
        square_factor = (1 - ADAM_SQUARE_DECAY) / (1 - ADAM_SQUARE_DECAY**self.step_count)
        rms_gradients = np.sqrt(square_factor * self._squared_gradients)
        self.layers[-1] -= learning_rate * mean_factor * self._momenta[-1] / (rms_gradients + ADAM_EPSILON)

    def shrink_weights(self, decay: float, input_decrement: float) -> None:
        """Multiply the weights by exp(-`decay`), and lower the RMS of each input's by `input_decrement`."""
        for layer, momentum in zip(self.layers, self._momenta, strict=True):
            layer[:-1] *= math.exp(-decay)
            flush_tiny_values(momentum)
        input_weights = self.layers[0][:-1]
        rms_weights = np.sqrt(np.einsum("ij,ij->i", input_weights, input_weights) / input_weights.shape[1])
        input_weights *= np.maximum(1 - input_decrement / (rms_weights[:, None] + MIN_GRADIENT_NORM), 0)
