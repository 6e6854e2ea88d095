"""Released flags, JSON keys and finding codes still exist. Adding names is allowed."""

import ast
import json
import re
from pathlib import Path

import click
import pytest
from msgspec import inspect

from engine.schema.step_registry import get_step
from tests.support.golden import GOLDEN_DIRECTORY, collect_key_paths, read_golden_json
from tui.cli.commands import tenfold

FLAGS = read_golden_json("flags.json")
OUTPUT_KEYS = read_golden_json("output_keys.json")
RESULT_KEYS = read_golden_json("result_keys.json")


def collect_schema_paths(type_info, prefix="", ancestors=()):
    """Yield the dotted path of every encoded struct field under `type_info`. Containers add no path component."""
    match type_info:
        case inspect.StructType(cls=struct_type, fields=fields) if struct_type not in ancestors:
            for field in fields:
                yield f"{prefix}{field.encode_name}"
                yield from collect_schema_paths(field.type, f"{prefix}{field.encode_name}.", (*ancestors, struct_type))
        case (
            inspect.Metadata(type=child) | inspect.CollectionType(item_type=child) | inspect.DictType(value_type=child)
        ):
            yield from collect_schema_paths(child, prefix, ancestors)
        case inspect.UnionType(types=children) | inspect.TupleType(item_types=children):
            for child in children:
                yield from collect_schema_paths(child, prefix, ancestors)


def collect_string_patterns(path):
    """Yield a regex for each string literal or f-string in the module at `path` that could be a finding code."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case ast.Constant(value=str(text)) if re.fullmatch(r"[a-z][a-z -]*", text):
                yield text.replace(" ", "-")  # The learning step derives its codes from `Diagnosis` values.
            case ast.JoinedStr(values=[ast.Constant(value=prefix), ast.FormattedValue()]):
                if re.fullmatch(r"[a-z-]+-", prefix):
                    yield f"{prefix}[a-z-]+"
            case ast.JoinedStr(values=[ast.FormattedValue(), ast.Constant(value=suffix)]):
                if re.fullmatch(r"-[a-z-]+", suffix):
                    yield f"[a-z-]+{suffix}"


@pytest.mark.parametrize("command_path", FLAGS)
def test_command_accepts_released_flags(command_path):
    command = tenfold
    for name in command_path.split():
        command = command.get_command(click.Context(command), name)
    flags = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    assert set(FLAGS[command_path]) <= flags


@pytest.mark.parametrize("step_name", RESULT_KEYS)
def test_result_schema_has_documented_keys(step_name):
    schema = inspect.type_info(get_step(step_name).spec.Result)
    assert set(RESULT_KEYS[step_name]) <= set(collect_schema_paths(schema))


def test_json_output_has_documented_keys(run_command):
    output = json.loads(run_command("run", "metrics", "sample:wine", "--model", "bayes", "--json").out)
    assert set(OUTPUT_KEYS["answer"]) <= collect_key_paths(output)
    assert set(OUTPUT_KEYS["metrics"]) <= output["result"]["metrics"].keys()


def test_json_report_has_documented_keys(run_command, tmp_path):
    run_command("report", "sample:wine", "--step", "data", "-o", tmp_path / "report.json")
    assert set(OUTPUT_KEYS["report"]) <= json.loads((tmp_path / "report.json").read_text()).keys()


def test_documented_finding_codes_occur_in_source():
    root = Path(__file__).parents[1]
    paths = [*root.glob("engine/**/*.py"), *root.glob("tui/views/**/*.py")]  # Views add findings that depend on state.
    pattern = re.compile("|".join({pattern for path in paths for pattern in collect_string_patterns(path)}))
    expected_codes = (GOLDEN_DIRECTORY / "finding_codes.txt").read_text().split()
    assert [code for code in expected_codes if not pattern.fullmatch(code)] == []
