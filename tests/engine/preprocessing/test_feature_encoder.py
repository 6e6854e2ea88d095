import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

from engine.preprocessing import text
from engine.preprocessing.feature_encoder import fit_encoder
from engine.schema.sample_datasets import find_sample
from engine.tables.column import Column, ColumnFormat
from tests.support import tables


def make_categorical_column(name, values, column_type="category"):
    codes, categories = pd.factorize(pd.Series(values), sort=True)
    return Column(name, ColumnFormat(column_type), codes, tuple(categories))


def fit_columns(columns, y, row_indices, groups=None, standardize=True):
    groups = np.arange(len(y)) if groups is None else groups
    return fit_encoder(
        {column.name: column for column in columns},
        y,
        groups,
        row_indices,
        standardize=standardize,
        max_terms=None,
        seed=0,
    )


@pytest.mark.parametrize("standardize", [True, False])
def test_encoder_matches_column_transformer(standardize):
    table = tables.make_mixed_table(300, missing_fraction=0.1).assign(
        integer=np.arange(300.0), wide=[f"w{n % 70 if n < 70 else n % 20}" for n in range(300)]
    )
    table.loc[290:, ["c0", "wide", "integer"]] = ["new", "new", np.nan]
    y, train, test = (table.pop("label") == "yes").to_numpy(int), np.arange(200), np.arange(200, 300)
    numeric_names = list(table.select_dtypes("number"))
    columns = [
        Column(name, ColumnFormat("number"), table[name].to_numpy())
        if name in numeric_names
        else make_categorical_column(name, table[name])
        for name in table
    ]
    reference = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler() if standardize else None), numeric_names),
        (MissingIndicator(error_on_new=False), numeric_names),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["c0", "c1"]),
        (TargetEncoder(), ["wide"]),
    ).fit(table.iloc[train], y[train])

    encoder, matrix = fit_columns(columns, y, train, standardize=standardize)
    expected = reference.transform(table)
    # An unseen category is the training average.
    first_c0_index = reference.output_indices_["onehotencoder"].start
    c0_indices = slice(first_c0_index, first_c0_index + 4)
    expected[290:, c0_indices] = expected[train, c0_indices].mean(axis=0)
    if not standardize:
        numeric_encoder, numeric_count = encoder.numeric_encoder, len(numeric_names)
        expected[:, :numeric_count] = (expected[:, :numeric_count] - numeric_encoder.origins) / numeric_encoder.units
    np.testing.assert_allclose(
        encoder.encode({column.name: column for column in columns}, test), expected[test], atol=1e-9
    )
    np.testing.assert_allclose(matrix[:, :-1], expected[train, :-1], atol=1e-9)
    assert len(encoder.get_features()) == matrix.shape[1]


@pytest.mark.parametrize("analyzer", ["char_wb", "word"])
def test_text_encoder_matches_tfidf_vectorizer(analyzer, monkeypatch):
    if analyzer == "word":
        monkeypatch.setattr(text, "_MAX_CHARACTERS_FOR_NGRAMS", 0)
    messages = [*pd.read_csv(find_sample("sample:spam").path)["message"][:200], "Ünseen\twörds  here", "a", None]
    column, train = make_categorical_column("message", messages, "text"), np.arange(150)
    reference = TfidfVectorizer(
        analyzer=analyzer, ngram_range=(2, 4) if analyzer == "char_wb" else (1, 1), sublinear_tf=True, min_df=5
    ).fit(messages[:150])

    encoder = text.fit_text_encoder(column, train, train % 2, None)
    assert encoder.terms == reference.get_feature_names_out().tolist()
    expected = reference.transform([message or "" for message in messages]).toarray()
    np.testing.assert_allclose(encoder.encode(column, np.arange(len(messages))).toarray(), expected, atol=1e-12)


@pytest.mark.parametrize("repeat_count", [1, 3])
def test_target_encoding_does_not_leak_labels(repeat_count):
    rng = np.random.default_rng(0)
    y, codes = np.tile(rng.integers(0, 2, 4000), repeat_count), np.tile(rng.integers(0, 3000, 4000), repeat_count)
    _, matrix = fit_columns(
        [make_categorical_column("shop", codes.astype(str))], y, np.arange(len(y)), np.arange(len(y)) % 4000
    )
    assert matrix.shape[1] == 1
    assert roc_auc_score(y, matrix[:, 0]) == pytest.approx(0.5, abs=0.04)


def test_target_encoding_preserves_signal():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 1000, 8000)
    y = (rng.random(8000) < np.where(codes % 2, 0.9, 0.1)).astype(int)
    assert (
        roc_auc_score(y, fit_columns([make_categorical_column("shop", codes.astype(str))], y, np.arange(8000))[1][:, 0])
        > 0.85
    )


def test_contains_word_matches_word_matrix():
    column = make_categorical_column(
        "note", ["Free entry", "carefree days", "FREE!", None, "free_style", "is it free"], "text"
    )
    presence, words = text.build_word_matrix(column, np.arange(6))
    assert text.contains_word(column, "free").tolist() == [True, False, True, False, False, True]
    assert all(
        (text.contains_word(column, word) == presence[:, n].toarray().ravel()).all() for n, word in enumerate(words)
    )
