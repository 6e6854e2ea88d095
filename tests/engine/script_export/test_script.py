"""Exported scripts reproduce the engine's holdout evaluation."""

import ast
import gzip
import subprocess
import sys
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from engine.model_selection import holdout
from engine.models.recipe_editing import replace_model
from engine.models.registry import FAMILIES
from engine.runtime.tasks import SharedValue
from engine.schema.ensemble_methods import ENSEMBLE_METHODS
from engine.schema.exceptions import UsageError
from engine.schema.output_file import OutputFile
from engine.schema.recipe import Recipe
from engine.schema.study import Study
from engine.script_export.script_writer import generate_script
from engine.step_context import StudyCache
from engine.tables.sources import SourceCache
from engine.training import cross_validation
from tests.support import file_formats, tables
from tests.support.problems import INLINE_JOB, run_task_inline

INJECTION_STRINGS = ['"; import os; os._exit(3) #', "'''\"\"\"\\", "{__import__('os')}", "[/] $x$ =1+1", "a__b\u2028c"]
SCRIPT_LIBRARIES = {"numpy", "pandas", "sklearn", "imblearn", "lightgbm", "pyarrow", "python_calamine", "duckdb"}
SCRIPT_LIBRARIES |= {"threadpoolctl"}  # scikit-learn requires it.
CLASSIFIERS = [name for name, family in FAMILIES.items() if "classification" in family.estimators]
SMALL_ENSEMBLE_PARAMS = {"n_estimators": 5}
FAST_PARAMS = dict.fromkeys(("forest", "extra-trees", "bagging"), SMALL_ENSEMBLE_PARAMS) | {
    "kernel": {"n_components": 20},
    "mlp": {"hidden_layer_sizes": [8], "n_iter_no_change": 2, "tol": 0.05},
}
LABEL_ONLY_MODEL_SOURCE = """
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB

model = OutputCodeClassifier(GaussianNB(), code_size=4)
"""


@pytest.fixture(autouse=True, scope="module")
def single_thread():
    with threadpool_limits(1):
        yield


def import_script(source):
    module = ModuleType("exported_script")
    exec(compile(source, "script.py", "exec", dont_inherit=True), vars(module))
    return module


def assert_script_matches_engine(path, recipe, target="label", **options):
    """Run the exported script, compare its test rows and response with the engine's, and return its source."""
    sources = SourceCache()
    problem = StudyCache(sources).get_problem(Study(str(path), target=target).with_values(options))
    test_set = (
        holdout.load_holdout_file(problem, sources.get_source(options["test"]))
        if "test" in options
        else holdout.get_internal_holdout(problem)
    )
    folds = [SharedValue(test_set.fold)] if len(test_set.fold.test_indices) else []
    expected = cross_validation.concatenate_oof_predictions(
        test_set.problem,
        [*map(run_task_inline, cross_validation.build_fold_tasks(test_set.problem, recipe, folds))],
        recipe.threshold,
    )
    source = generate_script(INLINE_JOB, problem, test_set, recipe, sources).decode()
    script = import_script(source)
    test_indices, y, response, _ = script.evaluate_model(
        script.FILE, *([script.TEST_FILE] if "test" in options else [])
    )
    order = np.argsort(test_indices)
    assert test_indices[order].tolist() == expected.row_indices.tolist()
    np.testing.assert_allclose(y[order], expected.y, rtol=1e-13)
    tolerance = 1e-5 * (expected.y.std() if problem.is_regression else 1)
    np.testing.assert_allclose(response[order], expected.response, atol=tolerance)
    if not problem.is_regression:
        labels = script.build_prediction_columns(response[order])["prediction"]
        assert labels.tolist() == [problem.classes[index] for index in expected.y_pred]
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]
    packages = {(getattr(node, "module", None) or node.names[0].name).partition(".")[0] for node in imports}
    custom_module = recipe.model.rpartition(":")[0]
    assert packages - sys.stdlib_module_names <= {*SCRIPT_LIBRARIES, custom_module}
    return source


def make_mixed_table(row_count=400, class_count=2):
    """Return a table with missing values, dates, high-cardinality and numeric categories, and duplicate rows."""
    table, rng = (
        tables.make_mixed_table(row_count, class_count, missing_fraction=0.08, positive_fraction=0.25),
        np.random.default_rng(1),
    )
    table["joined"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 20_000, row_count), "h")).astype(
        str
    )
    table["town"] = [f"town{n}" for n in rng.integers(0, 110, row_count)]
    table["floor"] = rng.choice(["1", "2", "10", "?"], row_count)
    return pd.concat([table, table[: row_count // 10]], ignore_index=True)


def make_text_table(row_count=150):
    table, rng = tables.make_mixed_table(row_count, numeric_count=1, categorical_count=1), np.random.default_rng(2)
    vocabulary = [
        "call",
        "me",
        "later",
        "about",
        "the",
        "FREE",
        "prize",
        "now",
        "win",
        "£100",
        "today!",
        "dinner",
        "meeting",
        "quick",
        "www.x.org",
        "thanks",
    ]
    table["note"] = [
        " ".join(rng.choice(vocabulary[4:] if label == "yes" else vocabulary, 7)) for label in table["label"]
    ]
    table.loc[::17, "note"] = None
    return table


def make_fast_recipe(model, **options):
    return replace_model(Recipe.from_dict(options), model, **FAST_PARAMS.get(model, {}))


@pytest.mark.parametrize("model", [*CLASSIFIERS, *ENSEMBLE_METHODS])
def test_script_matches_engine_for_every_model(write_table, model):
    assert_script_matches_engine(write_table(make_mixed_table()), make_fast_recipe(model), kind={"floor": "category"})


@pytest.mark.parametrize(
    ("class_count", "recipe"),
    [
        (3, make_fast_recipe("logistic", resampling="oversample", ratio=0.7).replace(threshold=0.3)),
        (2, make_fast_recipe("forest", resampling="undersample", weighted=True, ratio=0.8)),
        (2, make_fast_recipe("boosting", resampling="smote", calibration="sigmoid")),
        (3, make_fast_recipe("boosting", weighted=True, column=["x0", "c0"])),
        (3, make_fast_recipe("lightgbm", weighted=True, resampling="oversample", ratio=0.5)),
        (3, make_fast_recipe("tree", resampling="borderline-smote", smote_neighbors=2, calibration="isotonic")),
        (2, make_fast_recipe("knn", resampling="tomek").replace(params={"max_samples": 0.5})),
        (3, make_fast_recipe("stacking", weighted=True)),
        (2, make_fast_recipe("soft-vote", calibration="sigmoid")),
        (
            2,
            Recipe(
                "weighted-vote", {"weights": [0.2, 0.8]}, members=[Recipe("tree"), Recipe("tree", {"max_depth": 2})]
            ),
        ),
        (2, Recipe("sklearn.svm:LinearSVC", {"C": 0.1}, weighted=True)),
        (3, Recipe("hard-vote", members=[Recipe("sklearn.linear_model:SGDClassifier"), Recipe("bayes")])),
    ],
    ids=lambda value: value.describe() if isinstance(value, Recipe) else None,
)
def test_script_matches_engine_with_recipe_options(write_table, recipe, class_count):
    table = tables.make_mixed_table(460, 10 if class_count == 3 else 2, missing_fraction=0.05, positive_fraction=0.25)
    label_mapping = {f"class {n}": "class 2" if n > 4 else "class 1" for n in range(2, 10)}
    assert_script_matches_engine(write_table(pd.concat([table, table[:20]]).replace(label_mapping)), recipe, seed=3)


@pytest.mark.parametrize("model", ["logistic", "forest", "soft-vote"])
def test_script_matches_engine_with_text_features(write_table, model):
    assert_script_matches_engine(write_table(make_text_table()), make_fast_recipe(model))


@pytest.mark.parametrize(
    "options",
    [{"group": "town"}, {"time": "joined"}, {"holdout": 0}, {"holdout": 0, "time": "joined"}, {"positive": "no"}],
    ids=str,
)
def test_script_matches_engine_for_every_split_strategy(write_table, options):
    table = make_mixed_table(200)
    table.loc[5, ["label", "joined"]] = None
    table.loc[[6, 7], ["town", "joined"]] = None
    assert_script_matches_engine(write_table(table), Recipe("logistic", calibration="sigmoid"), **options)


def test_quoted_text_is_not_embedded_in_script(tmp_path):
    table = make_text_table().dropna()
    notes = [f'"{note}"' if row % 9 else f'"{note}" he said' for row, note in enumerate(table["note"])]
    (path := tmp_path / "messages").write_text("".join(map("{}\t{}\n".format, table["label"], notes, strict=True)))
    assert "prize" not in assert_script_matches_engine(path, make_fast_recipe("logistic"), target="column_1")


def test_singleton_class_is_rejected_only_with_inner_cv(write_table):
    table = tables.make_mixed_table(200)
    table.loc[4, "label"] = "odd"
    assert_script_matches_engine(path := write_table(table), make_fast_recipe("tree"))
    with pytest.raises(UsageError, match="'odd' has too few rows"):
        assert_script_matches_engine(path, make_fast_recipe("stacking"))


def test_script_matches_engine_with_label_variants_and_overlap_in_test_file(write_table):
    table = make_mixed_table(200)
    test = table[150:].assign(label=table["label"] + ".").iloc[:, ::-1]
    assert_script_matches_engine(
        write_table(table[:170]), make_fast_recipe("forest"), test=str(write_table(test, "test.csv"))
    )


def test_user_strings_are_escaped_as_literals(write_table):
    table = (
        make_text_table()
        .assign(day="2024-01-02", other=range(150))
        .replace({"yes": INJECTION_STRINGS[0], "a": INJECTION_STRINGS[1]})
    )
    table.loc[::2, "day"] = "2024-03-04"
    table.columns = [*INJECTION_STRINGS, "x0"]
    assert_script_matches_engine(
        write_table(table, '"""\nimport os.csv'), make_fast_recipe("tree"), target=INJECTION_STRINGS[2]
    )


def make_irregular_table():
    table = tables.make_mixed_table(120, missing_fraction=0.05)
    table["x1"] = table["x1"].map(lambda x: "n/a" if pd.isna(x) else f"{x * 300:,.2f} €".translate({44: ".", 46: ","}))
    table["when"] = (pd.Timestamp("2021-01-01") + pd.to_timedelta(table.index * 3, "D")).strftime("%d/%m/%Y")
    table.loc[3, ["c0", "label"]] = [" A", table["label"][3].upper()]
    table.loc[9, "c1"] = "two\nlines, é"
    return table


@pytest.mark.parametrize("file_format", ["titled", "headerless", "gzip", "xlsx", "parquet", "jsonl"])
def test_script_parses_file_like_engine(tmp_path, file_format):
    table, path, target = make_irregular_table(), tmp_path / f"table.{file_format}", "label"
    if file_format == "titled":
        rows = table.to_csv(sep=";", index=False).splitlines(keepends=True)
        path.write_text("".join(["Sales report\n\n", *rows[:50], "\n", rows[0], *rows[50:]]), encoding="cp1252")
    elif file_format == "headerless":
        path.write_text(
            tables.make_mixed_table(120).to_csv(index=False, header=False).replace(",", ", ").replace("\n", ",\n")
        )
        target = "column_7"
    elif file_format == "gzip":
        table.to_csv(path, sep="\t", index=False, compression="gzip")
    elif file_format == "xlsx":
        table.to_excel(path, index=False, startrow=2)
    elif file_format == "parquet":
        table.assign(flag=table["x0"] > 0).to_parquet(path)
    else:
        table.to_json(path, orient="records", lines=True)
    assert_script_matches_engine(path, make_fast_recipe("forest"), target=target)


def build_typed_file(file_format, seed):
    """Return a file whose columns no single pandas call reads as the engine does."""
    rng = np.random.default_rng(seed)
    size, rate = rng.normal(size=60).round(3).tolist(), (rng.integers(2, 150, 60) / 100).tolist()
    label = ["yes" if value > 0 else "no" for value in rng.normal(size)]
    columns = {"size": size, "rate": rate, "code": ["10", "10", "20", "20"] * 15, "label": label}
    nested_columns = columns | {"user": [{"vector": [value, value**2]} for value in rate]}
    if file_format == "xlsx":
        rows = [["Measured", None, "code", "label"], ["size", "rate"], *zip(*columns.values(), strict=True)]
        merged_ranges = ["A1:B1", "C1:C2", "D1:D2", "C3:C4"]
        return file_formats.build_workbook(data=rows, merged_ranges=merged_ranges, number_formats={"B": "0%"})
    return {
        "ARFF": lambda: gzip.compress(file_formats.build_arff(columns)),
        "SQLite": lambda: file_formats.build_sqlite({'my "table"': columns}),
        "Stata": lambda: file_formats.build_stata(columns | {"label": pd.Categorical(label)}),
        "Parquet": lambda: file_formats.build_parquet(nested_columns | {"wait": pd.to_timedelta(rate, "h")}),
        "JSON": lambda: pd.DataFrame(nested_columns).to_json(orient="records", lines=True).encode(),
    }[file_format]()


@pytest.mark.parametrize(
    ("training_format", "test_format"),
    [("xlsx", "xlsx"), ("ARFF", "SQLite"), ("Stata", "ARFF"), ("Parquet", "Parquet"), ("JSON", "Parquet")],
)
def test_script_reads_typed_files_like_engine(tmp_path, training_format, test_format):
    (path := tmp_path / "training").write_bytes(build_typed_file(training_format, 0))
    (test_path := tmp_path / "test").write_bytes(build_typed_file(test_format, 1))
    source = assert_script_matches_engine(path, make_fast_recipe("logistic"), test=str(test_path))
    assert "overrides" not in source


def test_script_predicts_percentages_that_pandas_read_as_fractions(tmp_path):
    (path := tmp_path / "training").write_bytes(build_typed_file("xlsx", 0))
    script = import_script(assert_script_matches_engine(path, make_fast_recipe("logistic")))
    frame = script.read_table(path).assign(**{"Measured rate": "51%"})
    assert script.predict(frame).equals(script.predict(frame.assign(**{"Measured rate": 0.51})))


def test_script_reads_sas_file_like_engine(public_data_directory):
    assert_script_matches_engine(public_data_directory / "iris.sas7bdat", make_fast_recipe("logistic"), "Species")


def test_exported_script_prints_holdout_scores(engine, write_table, tmp_path):
    path, options = write_table(make_mixed_table(200)), {"target": "label", "model": "logistic", "threshold": 0.3}
    (tmp_path / "model.py").write_bytes(engine.export_file("script", "final", path, **options))
    process = subprocess.run(
        [sys.executable, "-I", "model.py"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    metrics = engine.run_step("train", path, script=OutputFile(str(tmp_path / "same.py")), **options).result.metrics
    assert (tmp_path / "same.py").read_bytes() == (tmp_path / "model.py").read_bytes()
    names = ("accuracy", "auc", "average_precision")
    assert process.stdout.splitlines()[-3:] == [f"{name} {metrics[name].value:.4f}" for name in names]


def test_script_ranks_uneven_folds_as_the_engine_does(engine, write_table, capsys):
    rng, day = np.random.default_rng(0), np.linspace(0, 1, 300)
    path = write_table({"day": day, "x": rng.normal(size=300), "label": np.where(rng.random(300) < day, "yes", "no")})
    options = {"target": "label", "model": "logistic", "time": "day", "holdout": 0}
    script = import_script(engine.export_file("script", "final", path, **options))
    script.print_scores(*script.evaluate_model(script.FILE)[1:])
    metrics = engine.run_step("final", path, **options).result.metrics
    expected = [f"{name} {metrics[name].value:.4f}" for name in ("auc", "average_precision")]
    assert capsys.readouterr().out.splitlines()[-2:] == expected


def make_prediction_tables():
    """Return a training table, and new rows with unseen categories, spelling variants and missing values."""
    table, rng = make_mixed_table(200), np.random.default_rng(3)
    table["member"] = rng.choice(["true", "false"], len(table))
    table["price"] = [f"${value:,.2f}" for value in rng.uniform(500, 1500, len(table))]
    table.loc[7, "label"] = None
    new_rows = table[:40].drop(columns="label").iloc[:, ::-1].astype(str).replace({"floor": {"?": None}})
    new_rows.loc[0, ["floor", "c0", "town"]] = ["77", "unseen", "elsewhere"]
    new_rows.loc[1, ["c0", "c1", "x0"]] = ["A", "N/A", "inf"]
    new_rows.loc[2, ["joined", "price", "town"]] = None
    return table, new_rows


def assert_predict_matches_saved_model(engine, write_table, tmp_path, table, new_rows, **options):
    """Compare the script's `predict` with the `predict` step on `new_rows`, and return the imported script."""
    path, new_path = write_table(table), write_table(new_rows, "new.csv")
    model_path, script_path = tmp_path / "model.tenfold", tmp_path / "model.py"
    outputs = {"output": OutputFile(str(model_path)), "script": OutputFile(str(script_path))}
    engine.run_step("train", path, target="label", **outputs, **options)
    expected = engine.export_rows("predict", new_path, model_file=str(model_path)).iloc[:, new_rows.shape[1] :]
    script = import_script(script_path.read_text())
    typed_frame = pd.read_csv(new_path)
    frames = [
        pd.read_csv(new_path, dtype=str, keep_default_na=False),
        typed_frame,
        typed_frame.convert_dtypes().set_axis(["same"] * len(new_rows)),
        *(typed_frame[index : index + 1] for index in range(3)),
    ]
    for frame in frames:
        original_frame = frame.copy()
        expected_rows = expected.loc[frame.index] if len(frame) == 1 else expected.set_axis(frame.index)
        pd.testing.assert_frame_equal(script.predict(frame), expected_rows, atol=1e-4)
        pd.testing.assert_frame_equal(frame, original_frame)
        path.unlink(missing_ok=True)  # Only the first call reads the training file.
    return script


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize(
    "options",
    [
        {"model": "logistic", "threshold": 0.3, "calibration": "sigmoid", "group": "town"},
        {"model": "forest", "param": SMALL_ENSEMBLE_PARAMS, "holdout": 0},
        {"model": "logistic", "column": ["x0", "floor"], "time": "joined"},
    ],
    ids=str,
)
def test_predict_matches_saved_model(engine, write_table, tmp_path, options):
    table, new_rows = make_prediction_tables()
    assert_predict_matches_saved_model(
        engine, write_table, tmp_path, table, new_rows, kind={"floor": "category"}, **options
    )


def test_predict_matches_saved_model_whose_encoding_differs_from_holdout_fit(engine, write_table, tmp_path):
    table = tables.make_mixed_table(180).assign(day=range(180), town=[f"town{n // 3}" for n in range(180)])
    script = assert_predict_matches_saved_model(
        engine, write_table, tmp_path, table, table[:9], model="logistic", time="day"
    )
    assert "TargetEncoder" in repr(script.build_final_model())
    assert "TargetEncoder" not in repr(script.build_model())


def test_predict_matches_saved_model_on_times_units_and_markers(engine, write_table, tmp_path):
    rng = np.random.default_rng(4)
    timestamps = pd.Series(pd.Timestamp("1925-06-01") + pd.to_timedelta(rng.integers(0, 2 * 10**9, 200), "s"))
    date_formats = {
        "clock": "%H:%M:%S",
        "meridiem": "%I:%M %p",
        "lap": "%M:%S.5",
        "born": "%m/%d/%y",
        "month": "%b-%y",
        "period": "%b/%y",
        "zoned": "%H:%M:%S+02:00",
        "spelled": "%H hrs %M mins",
        "dotted": "%Y-%m-%d %H.%M.%S",
        "tweeted": "%a %b %d %H:%M:%S +0100 %Y",
        "logged": "%a %b %d %H:%M:%S PST %Y",
    }
    table = tables.make_mixed_table(200, numeric_count=1, categorical_count=0).assign(
        **{name: timestamps.dt.strftime(date_format) for name, date_format in date_formats.items()},
        elapsed=(timestamps - timestamps.min()).astype(str),
        created_at=rng.integers(10**9, 2 * 10**9, 200),
        area=[f"{value} m2" for value in rng.integers(20, 900, 200)],
        result=rng.choice(["'+ve", "'-ve"], 200),
    )
    table.loc[::9, "x0"] = -999
    script = assert_predict_matches_saved_model(
        engine, write_table, tmp_path, table[:170], table[170:], model="logistic", gap=["x0=-999"]
    )
    assert not hasattr(script, "parse_with_overrides")


def test_predict_with_text_ignores_test_file(engine, write_table, tmp_path):
    table = make_text_table()
    test_path = str(write_table(table[110:], "test.csv"))
    options = {"model": "forest", "param": SMALL_ENSEMBLE_PARAMS, "test": test_path}
    assert_predict_matches_saved_model(engine, write_table, tmp_path, table[:120], table[:20], **options)


def test_import_has_no_side_effects_and_predict_names_missing_column(write_table, capsys):
    table = tables.make_mixed_table(120)
    source = assert_script_matches_engine(path := write_table(table), make_fast_recipe("tree"))
    with pytest.raises(KeyError, match="x0"):
        import_script(source).predict(table.drop(columns="x0"))
    path.unlink()
    import_script(source)
    assert capsys.readouterr() == ("", "")


def test_predict_gives_no_probabilities_for_label_only_model(write_table):
    table = tables.make_mixed_table(120)
    (path := write_table(table)).with_name("label_only.py").write_text(LABEL_ONLY_MODEL_SOURCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(path.parent)
        script = import_script(assert_script_matches_engine(path, Recipe("label_only:model")))
        predictions = script.predict(table)
    assert set(predictions["prediction"]) == {"no", "yes"}
    assert predictions[["p_no", "p_yes"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("table_name", "options"),
    [
        ("entities", {}),
        ("entities", {"group": "sparse"}),
        ("batches", {}),
        ("copied counter", {}),
        ("batches", {"ignore": ["x0"], "kind": {"x1": "category"}}),
        ("repeated categories", {}),
    ],
)
def test_script_reproduces_split_of_related_rows(write_table, table_name, options):
    noise, entities = tables.make_noise_table(150, 5), tables.make_entity_table(30, 5)
    table = {
        "entities": entities.assign(sparse=entities["who"].where(entities["x0"] > 0)),
        "batches": pd.concat([noise.assign(batch="jan"), noise.assign(batch="feb")]),
        "copied counter": pd.concat([noise.assign(number=1001 + noise.index)] * 2),
        "repeated categories": pd.concat([noise.assign(**(noise.drop(columns="label") > 0))] * 2),
    }[table_name]
    assert_script_matches_engine(write_table(table), Recipe("logistic"), **options)


@pytest.mark.parametrize(
    ("class_count", "recipe"),
    [
        (2, Recipe("logistic", calibration="sigmoid")),
        (3, Recipe("bayes", calibration="isotonic")),
        (2, Recipe("stacking", members=[Recipe("logistic"), Recipe("bayes")])),
        (3, Recipe("weighted-vote", members=[Recipe("logistic"), Recipe("bayes")])),
        (
            3,
            Recipe(
                "weighted-vote", {"weights": [2, 1], "temperature": 0.7}, members=[Recipe("logistic"), Recipe("bayes")]
            ),
        ),
    ],
)
def test_script_orders_inner_folds_by_time(write_table, class_count, recipe):
    table = tables.make_mixed_table(200, class_count, categorical_count=0).assign(t=np.arange(200) * 7 % 200)
    assert_script_matches_engine(write_table(table), recipe, time="t")
