"""The public tables on which automatic training is measured, as clean training and test files.

`SELECTION_TABLES` are for choosing the portfolio. `EVALUATION_TABLES` are only for reporting.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import arff
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import train_test_split

TARGET = "target"
MAX_ROW_COUNT = 20_000
TEST_FRACTION = 0.25


@dataclass(frozen=True)
class PublicTable:
    """A file in `TENFOLD_TEST_DATA`. `kind` is "binary", "multiclass" or "regression"."""

    file_name: str
    kind: str
    target: str | int
    dropped_columns: tuple[str | int, ...] = ()
    read_options: dict = field(default_factory=dict)

    def read_frame(self):
        """Return the table with its target renamed to `TARGET`. Class labels become strings."""
        path = Path(os.environ["TENFOLD_TEST_DATA"], self.file_name)
        if path.suffix == ".arff":
            frame = pd.DataFrame(arff.loadarff(path)[0])
            frame = frame.map(lambda value: value.decode() if isinstance(value, bytes) else value)
        elif path.suffix == ".xlsx":
            frame = pd.read_excel(path)
        else:
            frame = pd.read_csv(path, na_values=["?", ""], skipinitialspace=True, **self.read_options)
        frame = frame.drop(columns=list(self.dropped_columns))
        y = frame.pop(self.target)
        frame = frame.rename(columns=lambda name: f"x{name}" if isinstance(name, int) else name)
        y = y if self.kind == "regression" else "class_" + y.astype(str)
        return pd.concat([frame, y.rename(TARGET)], axis=1)

    def write_split(self, directory):
        """Write a seeded split of at most `MAX_ROW_COUNT` rows to `directory`; return the (training, test) paths."""
        frame = self.read_frame()
        frame = frame.sample(min(len(frame), MAX_ROW_COUNT), random_state=0)
        strata = None if self.kind == "regression" else frame[TARGET]
        paths = [Path(directory, f"{Path(self.file_name).stem}-{part}.csv") for part in ("train", "test")]
        parts = train_test_split(frame, test_size=TEST_FRACTION, stratify=strata, random_state=0)
        for part, path in zip(parts, paths, strict=True):
            part.to_csv(path, index=False)
        return paths

    def compute_error(self, test_path, predictions):
        """Return 1 − AUC, log loss or RMSE. `predictions` has `prediction`, or `p_CLASS` for each class."""
        y = pd.read_csv(test_path)[TARGET]
        if self.kind == "regression":
            return root_mean_squared_error(y, predictions["prediction"])
        probabilities = predictions.filter(regex="^p_class_").sort_index(axis=1)
        labels = [name.removeprefix("p_") for name in probabilities]
        if self.kind == "binary":
            return 1 - roc_auc_score(y == labels[1], probabilities.iloc[:, 1])
        clipped = np.maximum(probabilities.to_numpy(), 1e-7)  # Both tools may write a probability of 0.
        return log_loss(y, clipped / clipped.sum(axis=1, keepdims=True), labels=labels)


_NO_HEADER, _SEMICOLONS, _SPACES = {"header": None}, {"sep": ";"}, {"sep": r"\s+"}

EVALUATION_TABLES = (
    PublicTable("bank-additional.csv", "binary", "y", (), _SEMICOLONS),
    PublicTable("biodeg.csv", "binary", "experimental_class", (), _SEMICOLONS),
    PublicTable("hypothyroid.data.txt", "binary", 0, (), _NO_HEADER),
    PublicTable("online_shoppers_intention.csv", "binary", "Revenue"),
    PublicTable("spambase.csv", "binary", "class"),
    PublicTable("letter-recognition.data", "multiclass", 0, (), _NO_HEADER),
    PublicTable("vehicle.arff", "multiclass", "Class"),
    PublicTable("winequality-white.csv", "multiclass", "quality", (), _SEMICOLONS),
    PublicTable("airfoil_self_noise.dat", "regression", "TARGET", (), _SPACES),
    PublicTable(
        "communities.data",
        "regression",
        "ViolentCrimesPerPop",
        ("state", "country", "community", "communityname", "fold"),
    ),
    PublicTable("kc_house_data.csv", "regression", "price", ("id",), {"parse_dates": ["date"]}),
    PublicTable(
        "SeoulBikeData.csv",
        "regression",
        "Rented Bike Count",
        (),
        {"encoding": "latin-1", "parse_dates": ["Date"], "dayfirst": True},
    ),
)

SELECTION_TABLES = (
    PublicTable("adult.data", "binary", 14, (), _NO_HEADER),
    PublicTable("credit_german.csv", "binary", "class"),
    PublicTable("magic04.data", "binary", "class"),
    PublicTable("phoneme.csv", "binary", 5, (), _NO_HEADER),
    PublicTable("Telco-Customer-Churn.csv", "binary", "Churn", ("customerID",)),
    PublicTable("UCI_Credit_Card.csv", "binary", "default_payment_next_month", ("ID",)),
    PublicTable("ann-train.data", "multiclass", 21, (22,), _NO_HEADER),
    PublicTable("splice.arff", "multiclass", "Class", ("Instance_name",)),
    PublicTable("yeast.data", "multiclass", "class", ("Sequence_Name",), _SPACES),
    PublicTable("abalone.csv", "regression", 8, (), _NO_HEADER),
    PublicTable("california_housing.csv", "regression", "median_house_value"),
    PublicTable("ENB2012_data.xlsx", "regression", "Y1", ("Y2",)),
    PublicTable("mpg.csv", "regression", "mpg", ("name",)),
)
