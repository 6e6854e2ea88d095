import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.class_weight import compute_sample_weight

from engine.inspection.condition_formatting import quote_name
from engine.inspection.tree_conditions import format_shortest_bound
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from engine.schema.steps.tree import get_node_path
from engine.schema.study import Study
from engine.step_context import StudyCache
from engine.tables.sources import SourceCache
from engine.training import cross_validation
from tests.support import models, tables
from tests.support.engine import get_finding, get_finding_codes
from tui.views.steps.tree import State, build_view, get_visible_nodes

MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
COUNT_PATTERNS = {"length of": r"[\s\S]", "capitals in": "[A-Z]", "digits in": "[0-9]", "exclamation marks in": "!"}


def make_all_types_table(row_count=500):
    rng = np.random.default_rng(0)
    words = ["free", "Prize", "call", "now!", "lunch", "today", "see", "you", "2nite", "at", "home", "win", "the"]
    table = pd.DataFrame(
        {
            "tenure": rng.integers(0, 72, row_count),
            "Income": np.where(rng.random(row_count) < 0.2, np.nan, rng.lognormal(10, 1, row_count).round(2)),
            "Contract": rng.choice(["Month-to-month", "One year", "Two, or more", "missing piece", None], row_count),
            "city": rng.choice([f"town {n}" for n in range(60)], row_count),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, row_count), unit="D"),
            "note": [" ".join(rng.choice(words, rng.integers(6, 14))) for _ in range(row_count)],
        }
    )
    log_odds = 2 * table.Income.isna() + 2 * (table.Contract == "Month-to-month") + 2 * (table.tenure <= 14)
    log_odds += 2 * table.note.str.contains("free") + rng.logistic(size=row_count)
    return table.assign(label=np.where(log_odds > 2.5, "yes", "no"))


def evaluate_condition(condition, table):
    """Evaluate the exported `condition` on the raw `table`, independently of the engine."""
    if match := re.fullmatch(r"(\w+) (has|lacks) (digits|an exclamation mark)", condition):
        return table[match[1]].str.contains("[0-9]" if match[3] == "digits" else "!") == (match[2] == "has")
    if match := re.fullmatch(r'(\w+) (has|lacks) (the word |a word starting |a word ending |)(".*")', condition):
        prefix = " " if match[3] in ("the word ", "a word starting ") else ""
        suffix = " " if match[3] in ("the word ", "a word ending ") else ""
        substring = prefix + json.loads(match[4]) + suffix
        return (" " + table[match[1]].str.lower() + " ").str.contains(substring, regex=False) == (match[2] == "has")
    if match := re.fullmatch(r"(\w+) is (not |one of |none of |)(.*)", condition):
        tokens = re.findall(r'"[^"]*"|[^, ][^,]*', match[3])
        categories = [json.loads(name) if name[0] == '"' else name for name in tokens if name != "missing"]
        mask = table[match[1]].isin(categories) | (table[match[1]].isna() & ("missing" in tokens))
        return mask == (match[2] in ("", "one of "))
    low, subject, sign, bound, missing_suffix = re.fullmatch(
        r"(?:(\S+) < )?(.+) ([≤>]) (\S+)( \(or missing\))?", condition
    ).groups()
    component, _, name = subject.rpartition(" ")
    values, parse_bound = table[name], lambda text: float(text.replace(",", ""))
    if component in COUNT_PATTERNS:
        values = values.str.count(COUNT_PATTERNS[component])
    elif name == "joined":
        values, parse_bound = {
            "": (values, pd.Timestamp),
            "month of": (values.dt.month - 1, MONTHS.index),
            "weekday of": (values.dt.day_of_week, WEEKDAYS.index),
        }[component]
    bound_mask = values <= parse_bound(bound) if sign == "≤" else values > parse_bound(bound)
    return (bound_mask & (values > parse_bound(low) if low else True)) | (values.isna() & bool(missing_suffix))


@pytest.mark.parametrize("recipe", [{}, {"weighted": True, "threshold": 0.3, "param": {"max_leaf_nodes": 30}}])
def test_exported_rules_reproduce_tree_predictions_on_raw_rows(engine, write_table, recipe):
    table = make_all_types_table()
    path = write_table(table)
    options = {"target": "label", "kind": {"note": "text"}, "model": "tree", "folds": 2} | recipe
    exported = engine.export_file("rules", "tree", path, **options).decode()

    y_pred = np.full(len(table), "", object)
    for rule in exported.strip().split("\n\n"):
        _, *conditions, outcome = rule.splitlines()
        y_pred[np.logical_and.reduce([evaluate_condition(line[5:], table) for line in conditions])] += (
            outcome.rpartition(" ")[2]
        )

    problem = StudyCache(SourceCache()).get_problem(Study(str(path), "label", column_types={"note": "text"}))
    fit_spec = cross_validation.build_fit_spec(problem, Recipe("tree").with_values(recipe))
    model = cross_validation.fit_fold(
        problem.dataset.value, cross_validation.make_refit_fold(problem).value, fit_spec
    ).load_model()
    scores = model.predict_response(problem.dataset.value.columns, np.arange(len(table)))[:, 1]
    positive = (
        scores >= recipe.get("threshold", 0.5) if problem.positive_index else 1 - scores < recipe.get("threshold", 0.5)
    )
    assert y_pred.tolist() == np.where(positive, "yes", "no").tolist()
    for phrase in ("Contract is Month-to-month", "tenure ≤ 14\n", "Income is missing", "note has ", "city is "):
        assert phrase in exported


@given(st.floats(-1e12, 1e12), st.floats(1e-9, 1e9), st.floats(0, 1))
def test_formatted_bound_partitions_values_like_threshold(low, width, fraction):
    high = max(low + width, np.nextafter(low, np.inf))
    assert low <= float(format_shortest_bound(low + fraction * width, low, float(high)).replace(",", "")) < high


def test_bounds_are_rounded_and_ambiguous_names_are_quoted():
    assert [
        format_shortest_bound(14.5, 14, 15),
        format_shortest_bound(0.125, 0.12, 0.13),
        format_shortest_bound(-0.5, -1, 0),
    ] == ["14", "0.12", "-1"]
    assert [format_shortest_bound(52_345.5, 51_234, 53_457), format_shortest_bound(1.5e-9, 1e-9, 2e-9)] == [
        "52,000",
        "1e-09",
    ]
    assert [quote_name(name) for name in ("a b", "missing", "x\nTHEN y")] == ["a b", '"missing"', '"x\\nTHEN y"']


def test_counts_and_gains_match_sklearn(engine, write_table):
    table = tables.make_mixed_table(90, categorical_count=0)
    result = engine.run_step("tree", write_table(table), target="label", depth=2, leaf_size=5, folds=2).result
    reference = DecisionTreeClassifier(max_depth=2, min_samples_leaf=5).fit(table.iloc[:, :-1], table.label)

    assert [node.row_count for node in result.nodes] == reference.tree_.n_node_samples.tolist()
    fractions = [result.columns.get(name, 0) for name in table.columns[:-1]]
    assert fractions == pytest.approx(reference.feature_importances_)
    assert result.height == 2
    assert [node.impurity for node in result.nodes] == pytest.approx(reference.tree_.impurity)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_runner_up_splits_match_sklearn_stumps(engine, write_table, class_weight):
    table = tables.make_mixed_table(200, categorical_count=0)
    options = {"depth": 2, "leaf_size": 5, "folds": 2, "holdout": 0.0, "weighted": bool(class_weight)}
    nodes = engine.run_step("tree", write_table(table), target="label", **options).result.nodes
    weights = compute_sample_weight(class_weight, table.label)

    def compute_gain(column, mask):
        stump = DecisionTreeClassifier(max_depth=1, min_samples_leaf=5)
        tree = stump.fit(table.loc[mask, [column]], table.label[mask], weights[mask]).tree_
        return tree.compute_feature_importances(normalize=False)[0] * weights[mask].sum() / weights.sum()

    for node in nodes:
        mask = evaluate_condition(node.condition, table) if node.depth else table.label.notna()
        gains = {name: compute_gain(name, mask) for name in table.columns[:-1] if name != node.column}
        expected = dict(sorted(gains.items(), key=lambda item: -item[1])[:2]) if node.column else {}
        assert {split.column: split.gain for split in node.runner_ups} == pytest.approx(expected)


def test_saved_tree_gives_each_new_row_a_true_decision_path(engine, write_table, tmp_path):
    table = make_all_types_table(600)
    options = {"target": "label", "model": "tree", "folds": 2, "holdout": 0.0}
    model_path, _ = models.train_model(engine, write_table(table[:500]), tmp_path / "model", **options)
    new_rows = table[500:].reset_index(drop=True)
    rows = engine.run_step("predict", write_table(new_rows), model_file=model_path).result.explained_rows

    conditions = {condition for row in rows for condition in row.decision_path}
    masks = {condition: evaluate_condition(condition, new_rows) for condition in conditions if "city" not in condition}
    assert len(masks) > 20
    scores_by_path = {tuple(row.decision_path): row.scores for row in rows}
    for index, row in enumerate(rows):
        assert all(masks[condition][index] for condition in row.decision_path if condition in masks)
        assert scores_by_path[tuple(row.decision_path)] == row.scores


@pytest.fixture(scope="module")
def churn_response(engine):
    return engine.run_step("tree", "sample:churn", folds=3)


def test_overfitted_tree_suggests_smaller_depth(engine, churn_response):
    depth = get_finding(churn_response, "too-deep").suggested_fix.params["depth"]
    by_depth = {point.depth: point for point in churn_response.result.depth_scores}
    assert by_depth[depth].validation.low > by_depth[10].validation.value

    metrics_response = engine.run_step("metrics", "sample:churn", folds=3, model="tree", param={"max_depth": depth})
    assert (metrics_response.result.metrics["auc"], metrics_response.stats.fit_count) == (by_depth[depth].validation, 0)


def test_decision_path_reaches_leaf_and_node_selects_its_rows(engine, churn_response):
    exported_rows = engine.export_rows("tree", "sample:churn", folds=3)
    row = exported_rows.rule.first_valid_index()
    response = engine.run_step("tree", "sample:churn", folds=3, follow=f"line {row + 2}")
    leaf = response.result.traced_row.leaf_index

    assert build_view(response, State()).panels["node"].title.startswith(f"Rule {exported_rows.rule[row]:.0f} ")
    assert set(get_node_path(response.result.nodes, leaf)) <= get_visible_nodes(response.result, State()).keys()
    assert (
        engine.fetch_rows("tree", "sample:churn", [1], folds=3).total_count == churn_response.result.nodes[1].row_count
    )
    assert exported_rows.rule.isna().sum() == churn_response.study.holdout_count
    for name, reason in ((str(exported_rows.rule.isna().idxmax() + 2), "in the holdout"), ("nobody", "no row")):
        with pytest.raises(UsageError, match=reason):
            engine.run_step("tree", "sample:churn", folds=3, follow=name)


def test_collapsing_node_hides_its_subtree(churn_response):
    nodes = churn_response.result.nodes
    assert len(get_visible_nodes(churn_response.result, State(expanded_count=4))) == 9
    visible_nodes = get_visible_nodes(churn_response.result, State(collapsed={1: True}))
    assert [index for index in visible_nodes if 1 in get_node_path(nodes, index)] == [1]


def test_unreachable_min_gain_gives_single_node(engine, write_table):
    response = engine.run_step(
        "tree", write_table(tables.make_mixed_table(60)), target="label", least_gain=0.9, folds=2
    )
    assert (len(response.result.nodes), response.result.height) == (1, 0)
    assert "no-split" in get_finding_codes(response)
