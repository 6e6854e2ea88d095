"""Cell labels of the confusion matrix heat map."""

import pytest

from engine.schema.metrics import ConfusionMatrix
from tui.views.scores import build_confusion_heat_map


@pytest.mark.parametrize(
    ("counts", "positive", "expected"),
    [
        ([[4, 3], [2, 1]], "yes", ["TN 4", "FP 3", "FN 2", "TP 1"]),
        ([[4, 3], [2, 1]], "no", ["TP 4", "FN 3", "FP 2", "TN 1"]),
        ([[400_000, 3], [2, 1]], "yes", ["400,000", "3", "2", "1"]),
    ],
)
def test_binary_cells_are_marked_relative_to_positive_class_if_they_fit(counts, positive, expected):
    heat_map = build_confusion_heat_map(ConfusionMatrix(["no", "yes"], counts), positive)
    assert [span.text for row in heat_map.cells for span, _ in row] == expected
