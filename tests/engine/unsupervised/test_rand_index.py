import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from engine.unsupervised.clustering.rand_index import compute_adjusted_rand_index

LABELS = st.sampled_from([-1, 0, 1, 127])


@given(st.lists(st.tuples(LABELS, LABELS), min_size=1))
@example([(0, 1), (0, 1)])
@example([(0, 1), (1, 0)])
@example([(0, 0), (0, 1)])
def test_adjusted_rand_index_matches_sklearn(label_pairs):
    labelings = np.array(label_pairs, np.int8).T
    assert compute_adjusted_rand_index(*labelings) == pytest.approx(adjusted_rand_score(*labelings), abs=1e-15)
