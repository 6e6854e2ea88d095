"""Shared setup of the supervised scripts: reading the table, the train/test split and preprocessing."""

import sys

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def load_train_test_split(is_regression=False):
    """Return X_train, X_test, y_train and y_test for the file and target in `sys.argv`. The minority class is 1."""
    table = pd.read_csv(sys.argv[1])
    target = table.pop(sys.argv[2] if len(sys.argv) > 2 else "label")
    if is_regression:
        return train_test_split(table, target, test_size=0.2, random_state=0)
    y = (target == target.value_counts().idxmin()).astype(int)
    return train_test_split(table, y, test_size=0.2, stratify=y, random_state=0)


def get_text_columns(table):
    """Return the names of the free-text columns of `table`."""
    return [name for name in table if name == "message"]


def build_pipeline(model, scaled=False, text_columns=()):
    """Build a pipeline for `model`. `scaled` standardizes numbers and keeps all text terms instead of the top 300."""
    scalers = [StandardScaler()] if scaled else []
    numeric_transformer = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), *scalers)
    categorical_encoder = OneHotEncoder(drop="if_binary", handle_unknown="ignore", sparse_output=False)
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True, min_df=2)
    preprocessor = make_column_transformer(
        (numeric_transformer, make_column_selector(dtype_include="number")),
        (categorical_encoder, make_column_selector("^(?!message$)", dtype_exclude="number")),
        *(
            (vectorizer if scaled else make_pipeline(vectorizer, SelectKBest(chi2, k=300)), name)
            for name in text_columns
        ),
        sparse_threshold=int(scaled),
    )
    return Pipeline([("columns", preprocessor), ("model", model)])
