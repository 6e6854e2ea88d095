import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from engine.preprocessing.quantization import quantize_columns

X, Y = make_classification(2000, 4, weights=[0.9], flip_y=0.05, random_state=0)


def fit_boosting(matrix, y):
    return HistGradientBoostingClassifier(max_iter=20, max_leaf_nodes=8, class_weight="balanced").fit(matrix, y)


def test_only_columns_with_too_many_values_change():
    matrix = np.column_stack([X[:, 0], X[:, 1].round()])
    quantized = quantize_columns(matrix, Y, 255)
    assert 200 < len(np.unique(quantized[:, 0])) <= 255
    assert np.array_equal(quantized[:, 1], matrix[:, 1])


def test_model_predicts_the_same_from_unquantized_values():
    quantized = quantize_columns(X, Y, 255)
    model = fit_boosting(quantized, Y)
    assert np.array_equal(model.predict_proba(X), model.predict_proba(quantized))


def test_score_matches_scikit_learn_binning():
    scores = [
        roc_auc_score(Y[1000:], fit_boosting(matrix, Y[:1000]).predict_proba(X[1000:])[:, 1])
        for matrix in (X[:1000], quantize_columns(X[:1000], Y[:1000], 255))
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.02)
