"""Renders the template of a problem type as a standalone script."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from engine.model_selection.holdout import Holdout
from engine.persistence.derivation_schema import DerivationSchema
from engine.preprocessing import text
from engine.preprocessing.feature_encoder import DATE_FIELDS, FeatureEncoder
from engine.problem.duplicates import Duplicates
from engine.problem.holdout_plan import HoldoutPlan
from engine.problem.problem import Problem
from engine.problem.splitters import Fold
from engine.runtime.job import Job
from engine.runtime.tasks import SharedValue
from engine.schema.recipe import Recipe
from engine.schema.sample_datasets import resolve_source_path
from engine.schema.study import STDIN_SOURCE, Study
from engine.script_export import derivation_codegen
from engine.script_export.bundler import bundle_program
from engine.script_export.definitions import converters
from engine.script_export.definitions.expressions import parse_derived_number
from engine.script_export.estimator_codegen import EstimatorCodegen, ModelCode, get_derived_name
from engine.script_export.expressions import Call, Expression, ScriptScope, format_literal
from engine.script_export.reader_codegen import ConverterCall, find_converter_call, find_reader_call
from engine.tables.column import Column
from engine.tables.readers.sheet import RawTable
from engine.tables.sources import SourceCache
from engine.training import cross_validation
from engine.training.pipeline import FittedModel

_COLUMN_LIST_NAMES = {"number": "NUMERIC_COLUMNS", "date": "DATE_COLUMNS"}


def generate_script(job: Job, problem: Problem, holdout: Holdout, recipe: Recipe, sources: SourceCache) -> bytes:
    """Return the UTF-8 source of a script that scores `recipe` on `holdout` and predicts as its saved model does."""
    scope, study, has_holdout = ScriptScope(), problem.study, bool(len(holdout.fold.test_indices))
    cv_depth = int(problem.is_regression or not has_holdout)  # Prediction intervals need out-of-fold predictions.
    model = _generate_model(job, scope, holdout.problem, holdout.fold, recipe, cv_depth)
    labeled_indices = np.flatnonzero(problem.labeled_mask)
    final_model = _generate_model(job, scope, problem, Fold(0, labeled_indices, labeled_indices[:0]), recipe, cv_depth)
    job.report_status("writing")

    models = {"build_model": model}
    # More rows can change an encoding: a category may pass the one-hot limit, or a date may gain a time of day.
    if scope.format_value([model.variables, model.call]) != scope.format_value(
        [final_model.variables, final_model.call]
    ):
        models["build_final_model"] = final_model
    features = holdout.problem.table.get_feature_columns()
    model_columns = [column for column in features if not recipe.columns or column.name in recipe.columns]
    category_columns = [
        column
        for column in model_columns
        if column.column_type in ("category", "boolean") and column.column_format.merge_variants
    ]
    columns_by_name = {
        column.name: column
        for columns in (problem.duplicates.columns, holdout.problem.duplicates.columns, model_columns)
        for column in columns
    }
    parsed_columns = [*columns_by_name.values(), holdout.problem.target, *_list_split_columns(problem)]
    plan = problem.holdout_plan
    key_columns = plan.get_columns()
    # With a filter, the script splits all rows of the file, as `build_problem` does.
    unfiltered = None if problem.is_holdout_redrawn else problem.unfiltered
    file_columns = []
    if unfiltered:
        file_columns = [*unfiltered.duplicates.columns, unfiltered.target, *_list_split_columns(unfiltered)]
    names = [column.name for column in (*parsed_columns, *key_columns, *file_columns)]
    derivation = DerivationSchema.from_table(problem.table, names)
    raw_tables = [problem.table.raw_table, *([holdout.table.raw_table] if study.test_file else [])]
    file_names = problem.table.list_file_names([*names, *derivation.source_formats])
    readers, frames = _find_readers(scope, study, raw_tables, file_names, sources)
    cells = pd.concat(map(derivation_codegen.select_kept_cells, frames, raw_tables, strict=True), ignore_index=True)
    find_converters = partial(_list_converters, scope, problem.table.raw_table)
    parsers = {"parse_columns": find_converters(cells, parsed_columns)}
    if not set(key_columns) <= set(parsed_columns):
        parsers["parse_key_columns"] = find_converters(frames[0], key_columns)
    if unfiltered:
        parsers["parse_file_columns"] = find_converters(frames[0], file_columns)
    if derivation_variables := derivation_codegen.describe_derivation(derivation):
        source_columns = derivation_codegen.list_source_columns(derivation, problem.table, raw_tables[1:])
        parsers["parse_source_columns"] = find_converters(pd.concat(frames, ignore_index=True), source_columns)
    input_names = problem.table.list_file_names(column.name for column in model_columns)
    variables = {
        "problem": problem,
        "study": study,
        "recipe": recipe,
        "path": _get_absolute_path(study.source),
        "test_path": study.test_file and _get_absolute_path(study.test_file),
        "readers": readers,
        "parsers": parsers,
        "model_columns": _add_column_list(scope, "MODEL_COLUMNS", model_columns),
        "derivation": derivation_variables,
        "input_columns": derivation_variables and scope.add_constant("INPUT_COLUMNS", input_names),
        "unfiltered": unfiltered,
        "file_duplicates": unfiltered and _describe_duplicates(scope, unfiltered.duplicates),
        "category_columns": _add_column_list(scope, "CATEGORY_COLUMNS", category_columns),
        "derived_features": [*_iter_derived_features(holdout.problem, model.encoders + final_model.encoders)],
        "evaluation_duplicates": _describe_duplicates(scope, holdout.problem.duplicates),
        "refit_duplicates": _describe_duplicates(scope, problem.duplicates),
        "holdout_keys": _describe_holdout_keys(scope, plan) if key_columns else None,
        "has_holdout": has_holdout,
        "cross_validates": cv_depth > 0,
        "holdout_fraction": plan.fraction,
        "models": models,
        "predicts_only_labels": final_model.predicts_only_labels,
        "constants": scope.constants,
    }
    source = _create_environment(scope).get_template(f"{problem.problem_type.name}.py.jinja").render(variables)
    return bundle_program(source, scope.imports).encode()


def _create_environment(scope: ScriptScope) -> jinja2.Environment:
    """Create an environment that prints every value as Python source, so that no string can become code."""

    def format_assignment(target: str, value: Any, indent_level: int = 1) -> Expression:
        return Expression(f"{target} = {scope.format_value(value, indent_level, len(target) + 3)}")

    def wrap_value(value: Any, indent_level: int) -> Expression:
        return Expression(scope.format_value(value, indent_level, prefix_length=20))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("engine.script_export"),
        finalize=scope.format_value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(code=Expression, literal=format_literal, assign=format_assignment, wrap=wrap_value)
    return environment


def _generate_model(
    job: Job, scope: ScriptScope, problem: Problem, fold: Fold, recipe: Recipe, cv_depth: int
) -> ModelCode:
    """Generate the code of `recipe` as the engine resolves it on the training rows of `fold`."""

    def fit_model(base_recipe: Recipe) -> FittedModel:
        tasks = cross_validation.build_fold_tasks(problem, base_recipe, [SharedValue(fold)])
        return job.gather_results(tasks, "fit")[0].load_model()

    stats = cross_validation.build_fit_spec(problem, recipe).stats
    return EstimatorCodegen(scope, problem, stats, fit_model).generate_model(recipe, cv_depth)


def _get_absolute_path(source: str) -> str:
    return "/dev/stdin" if source == STDIN_SOURCE else str(resolve_source_path(source).absolute())


def _add_column_list(scope: ScriptScope, name: str, columns: list[Column]) -> Expression | None:
    return scope.add_constant(name, [column.name for column in columns]) if columns else None


def _list_split_columns(problem: Problem) -> list[Column]:
    """Return the time column and the group column of `problem`, if it has them."""
    table, group_name = problem.table, problem.study.group_column
    return [*table.get_columns_by_role("time"), *([table.get_categorical_column(group_name)] if group_name else [])]


def _describe_duplicates(scope: ScriptScope, duplicates: Duplicates) -> dict[str, Any]:
    """Return the template variables that reproduce `duplicates`."""
    columns = _add_column_list(scope, "DUPLICATE_COLUMNS", list(duplicates.columns))
    return {"columns": columns, "copy_count": duplicates.copy_count}


def _describe_holdout_keys(scope: ScriptScope, plan: HoldoutPlan) -> dict[str, Any]:
    """Return the template variables that reproduce the keys of `plan`."""
    return {
        "key_name": plan.key_column and plan.key_column.name,
        "value_columns": _add_column_list(scope, "KEY_COLUMNS", plan.value_columns if plan.uses_value_columns else []),
        "duplicates": _describe_duplicates(scope, plan.duplicates),
    }


def _find_readers(
    scope: ScriptScope, study: Study, raw_tables: list[RawTable], names: list[str], sources: SourceCache
) -> tuple[dict[str, dict[str, Any]], list[pd.DataFrame]]:
    """Return the pandas call of each reader function, by name, and the unfiltered cells of each of `raw_tables`."""
    readers, frames = {}, []
    paths = {"read_table": study.source} | ({"read_test_table": study.test_file} if study.test_file else {})
    for (function_name, path), raw_table in zip(paths.items(), raw_tables, strict=True):
        reader_call, frame = find_reader_call(sources.get_source(path), raw_table.file_table, names)
        options = {
            key: scope.add_constant("COLUMN_NAMES", value) if key == "names" else value
            for key, value in reader_call.options.items()
        }
        readers[function_name] = {
            "call": Call(reader_call.get_script_function(), Expression("path"), **options),
            "returns_typed_values": reader_call.returns_typed_values,
        }
        frames.append(derivation_codegen.add_derived_cells(frame, raw_table))
    return readers, frames


def _list_converters(
    scope: ScriptScope, raw_table: RawTable, cells: pd.DataFrame, columns: list[Column]
) -> list[tuple[Any, Any]]:
    """Return each distinct converter after the name of its column, or after the constant that lists its columns."""
    columns_by_converter: dict[str, tuple[ConverterCall, list[Column]]] = {}
    for column in columns:
        if column.column_type == raw_table.derived_types.get(column.name) == "number":
            converter_call = ConverterCall(parse_derived_number, {})
        else:
            converter_call = find_converter_call(cells[column.name], column)
        columns_by_converter.setdefault(repr(converter_call), (converter_call, []))[1].append(column)
    entries = []
    for converter_call, members in columns_by_converter.values():
        function, options = converter_call.function, converter_call.options
        list_name = _COLUMN_LIST_NAMES.get(members[0].column_type, "STRING_COLUMNS")
        names = members[0].name if len(members) == 1 else _add_column_list(scope, list_name, members)
        entries.append((names, Call(partial, function, **options) if options else function))
    return entries


def _iter_derived_features(problem: Problem, encoders: list[FeatureEncoder]) -> Iterator[tuple[str, Any]]:
    """Yield the (column name, value) assignments that turn parsed columns into the input of `encoders`."""
    columns = problem.table.columns

    def select_column(name: str, suffix: str = "") -> Expression:
        return Expression(f"X[{format_literal(name)}]{suffix}")

    for name in dict.fromkeys(part.column for encoder in encoders for part in encoder.text_encoders):
        yield name, select_column(name, '.fillna("")')
    for name, component in dict.fromkeys(source for encoder in encoders for source in encoder.numeric_encoder.sources):
        derived_name = get_derived_name(problem, name, component)
        if columns[name].column_type == "text":
            counts = Call(select_column(name, ".str.count"), text.COUNTED_PATTERNS[component])
            yield derived_name, Call(Expression("np.log1p"), counts)
        elif component != "value":
            yield derived_name, Call(converters.extract_date_part, select_column(name), DATE_FIELDS[component])
    one_hot_columns = (
        part.column for encoder in encoders for part in encoder.category_encoders if part.features[0].component == "is"
    )
    for name in dict.fromkeys(one_hot_columns):
        if (categories := list(columns[name].categories)) != sorted(categories):  # Such as 1, 2, 10.
            yield name, Call(converters.encode_ordinal, select_column(name), categories)
