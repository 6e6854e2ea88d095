"""LightGBM's scikit-learn estimators, stopping early on a tenth of the rows as `HistGradientBoosting` does."""

import lightgbm
from sklearn.base import is_classifier
from sklearn.model_selection import train_test_split


class _EarlyStopping:
    def fit(self, X, y):
        self.set_params(n_jobs=1, verbosity=-1)  # The scripts already run one fold on each core.
        X, X_val, y, y_val = train_test_split(
            X, y, test_size=0.1, stratify=y if is_classifier(self) else None, random_state=0
        )
        return super().fit(X, y, eval_X=X_val, eval_y=y_val, callbacks=[lightgbm.early_stopping(10, verbose=False)])


class Classifier(_EarlyStopping, lightgbm.LGBMClassifier):
    pass


class Regressor(_EarlyStopping, lightgbm.LGBMRegressor):
    pass
