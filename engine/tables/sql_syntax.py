"""Checks and rewrites the syntax tree of an SQL expression, which may be untrusted.

An accepted expression cannot read files, other rows or the clock. DuckDB's memory limit does not cover the strings that
functions build, and its timeout does not interrupt a function, so the size and the cost of both are bounded here.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import msgspec

from engine.tables.sql_evaluation import open_database

type Node = dict[str, Any]

_MAX_TEXT_LENGTH = 2000
_MAX_GROWTH_FACTOR = 64
_MAX_COPY_FACTOR = 256
_MAX_EDIT_DISTANCE_GROWTH_FACTOR = 3
_MAX_WILDCARD_COUNT = 3
_NOMINAL_CELL_LENGTH = 100  # A constant of this length counts as much as a cell.
_SELECT_KEYS = {"type", "cte_map", "select_list", "from_table", "aggregate_handling"}
_ROW_NODE_CLASSES = {
    "BETWEEN", "CASE", "CAST", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT", "FUNCTION", "OPERATOR", "TYPE",
}  # fmt: skip
_IN_TYPES = ("COMPARE_IN", "COMPARE_NOT_IN")
_CAST_TYPES = {
    "bigint", "bool", "boolean", "date", "decimal", "double", "float", "int", "integer", "interval", "numeric", "real",
    "smallint", "string", "text", "time", "timestamp", "tinyint", "varchar",
}  # fmt: skip
# Scalar functions whose value depends only on their arguments, and whose size `compute_growth_factor` bounds. DuckDB's
# catalog cannot select them: it lists `age`, which reads the clock, and `repeat` as consistent, but not `year`.
_FUNCTIONS = {
    "+", "-", "*", "/", "//", "%", "**", "^", "||", "~~", "!~~", "~~*", "!~~*", "~~~", "^@",
    "abs", "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "ceil", "ceiling", "cos", "cosh",
    "cot", "degrees", "exp", "floor", "gamma", "greatest", "isfinite", "isinf", "isnan", "least", "lgamma", "ln",
    "log", "log10", "log2", "mod", "pi", "pow", "power", "radians", "round", "sign", "sin", "sinh", "sqrt", "tan",
    "tanh", "trunc",
    "ascii", "char_length", "concat", "contains", "ends_with", "instr", "jaro_winkler_similarity", "lcase", "left",
    "len", "length", "levenshtein", "like_escape", "lower", "ltrim", "position", "regexp_extract",
    "regexp_full_match", "regexp_matches", "regexp_replace", "replace", "reverse", "right", "rtrim", "starts_with",
    "strip_accents", "strlen", "strpos", "substr", "substring", "translate", "trim", "ucase", "upper",
    "date_diff", "date_part", "date_sub", "date_trunc", "datediff", "datepart", "day", "dayname", "dayofmonth",
    "dayofweek", "dayofyear", "epoch", "hour", "isodow", "isoyear", "last_day", "make_date", "make_timestamp",
    "minute", "month", "monthname", "quarter", "second", "strftime", "strptime", "to_days", "to_hours", "to_minutes",
    "to_months", "to_seconds", "to_weeks", "to_years", "try_strptime", "week", "weekday", "weekofyear", "year",
}  # fmt: skip
_MACROS = {"date_add", "days_in_month", "fdiv", "fmod", "if", "nullif", "split_part"}  # These may repeat an argument.
_WILDCARD_BY_FUNCTION = dict.fromkeys(("~~", "!~~", "~~*", "!~~*", "like_escape"), "%") | {"~~~": "*"}
# The replacement of a call, in terms of that call and its arguments. These repeat an argument too.
_REWRITE_BY_FUNCTION = {
    **dict.fromkeys(("ln", "log", "log10", "log2"), "CASE WHEN last_argument > 0 THEN original_call END"),
    "sqrt": "CASE WHEN last_argument >= 0 THEN original_call END",
}
_INTEGER_DIVISION = "trunc(first_argument / last_argument)"  # For DOUBLE operands, DuckDB's // does not truncate.


class ExpressionSyntaxError(ValueError):
    """The message is the reason why an expression is not accepted."""


def parse_syntax_tree(text: str) -> Node:
    """Return the root of the expression `text`. Raise `ExpressionSyntaxError` unless it reads only one row."""
    if len(text) > _MAX_TEXT_LENGTH:
        raise ExpressionSyntaxError(f"it is longer than {_MAX_TEXT_LENGTH:,} characters")
    if not text.strip() or "\0" in text:
        raise ExpressionSyntaxError("it is empty, or has a null character")
    if _has_case_in_case_operand(text):
        raise ExpressionSyntaxError("a CASE cannot be the operand of another CASE")
    root = _parse_row_expression(text)
    if "alias" in root:
        raise ExpressionSyntaxError(f'an operator is missing before {root["alias"]}. Write a column as "my column"')
    if _compute_copy_factor(root) > _MAX_COPY_FACTOR:
        raise ExpressionSyntaxError("its functions are nested too deeply. Use CASE, or derive a column for one part")
    return root


def list_column_references(root: Node) -> list[str]:
    """Return the distinct column names in `root`, as they are written. `a.b` is the name "a.b"."""
    return list(dict.fromkeys(_get_reference(node) for node in _iter_nodes(root) if node["class"] == "COLUMN_REF"))


def compute_growth_factor(node: Node, factor_by_reference: Mapping[str, float]) -> float:
    """Return an upper bound on the size of the values of `node`, as a multiple of the size of a file's cell.

    `factor_by_reference` has that bound for each column. Raise `ExpressionSyntaxError` if any part is too large.
    """
    if node["class"] == "COLUMN_REF":
        return factor_by_reference[_get_reference(node)]
    if node["class"] == "CONSTANT":
        return len(_get_literal(node)) / _NOMINAL_CELL_LENGTH
    children, name = list(_iter_children(node)), _get_function_name(node)
    child_factors = [compute_growth_factor(child, factor_by_reference) for child in children]
    factor = sum(child_factors) if name in ("||", "concat") else max(child_factors, default=0)
    if name in ("replace", "regexp_replace") and len(children) >= 3:
        if any(child["class"] != "CONSTANT" for child in children[1:]):
            raise ExpressionSyntaxError(f"the pattern and the replacement of {name}() must be constants")
        pattern_length, replacement_length = (len(_get_literal(child)) for child in children[1:3])
        # A regular expression can match the empty string at every position.
        ratio = replacement_length / max(pattern_length, 1) if name == "replace" else replacement_length + 1
        factor = max(factor, 1) * max(ratio, 1)
    elif name == "strftime":
        factor = max(child_factors[1:], default=0) * 16  # The longest expansion of a two-character format code.
    elif name in ("levenshtein", "jaro_winkler_similarity") and factor > _MAX_EDIT_DISTANCE_GROWTH_FACTOR:
        raise ExpressionSyntaxError(f"the arguments of {name}(), which takes quadratic time, can be too long")
    if factor > _MAX_GROWTH_FACTOR:
        raise ExpressionSyntaxError(f"its functions can enlarge a value more than {_MAX_GROWTH_FACTOR} times")
    return factor


def build_sql(root: Node, name_by_reference: Mapping[str, str]) -> str:
    """Return the SQL of `root` with exact column names, in which an operation that is undefined for a row is NULL."""

    def rewrite_node(value: Any) -> Any:
        if isinstance(value, list):
            return [rewrite_node(item) for item in value]
        if not isinstance(value, dict):
            return value
        node = {key: rewrite_node(item) for key, item in value.items()}
        name = _get_function_name(node)
        if node.get("class") == "COLUMN_REF":
            node["column_names"] = [name_by_reference[_get_reference(node)]]
        elif node.get("class") == "CAST" and node["child"]["class"] != "CONSTANT":
            node["try_cast"] = True
        elif (template := _INTEGER_DIVISION if name == "//" else _REWRITE_BY_FUNCTION.get(name)) and (
            arguments := list(_iter_children(node))
        ):
            return _fill_template(
                template, original_call=node, first_argument=arguments[0], last_argument=arguments[-1]
            )
        return node

    tree = _parse_statement("NULL")
    tree["statements"][0]["node"]["select_list"] = [rewrite_node(root)]
    sql = _call_sql_function("json_deserialize_sql(?)", msgspec.json.encode(tree).decode()).removeprefix("SELECT ")
    _parse_row_expression(sql)  # This text is what DuckDB evaluates.
    return sql


def _fill_template(template: str, **nodes: Node) -> Any:
    """Return the syntax tree of `template`, with each column reference replaced by the element of `nodes`."""

    def replace_references(value: Any) -> Any:
        if isinstance(value, dict):
            is_reference = value.get("class") == "COLUMN_REF"
            return nodes[_get_reference(value)] if is_reference else {k: replace_references(value[k]) for k in value}
        return [replace_references(item) for item in value] if isinstance(value, list) else value

    return replace_references(_parse_row_expression(template))


def _has_case_in_case_operand(text: str) -> bool:
    """Return whether CASE follows CASE without a WHEN. The parser copies an operand per WHEN, which would compound."""
    import duckdb

    encoded_text = text.encode().upper()  # Token positions are byte offsets.
    words = (
        encoded_text[offset : offset + 4]
        for offset, token_type in duckdb.tokenize(text)
        if token_type == duckdb.token_type.keyword
    )
    return (b"CASE", b"CASE") in pairwise(word for word in words if word in (b"CASE", b"WHEN"))


def _call_sql_function(call: str, argument: str) -> str:
    with open_database().cursor() as cursor:
        ((result,),) = cursor.execute(f"SELECT {call}", [argument]).fetchall()
    return str(result)


def _parse_statement(text: str) -> Any:
    call = "json_serialize_sql(?, skip_null := true, skip_empty := true)"
    tree = msgspec.json.decode(_call_sql_function(call, f"SELECT {text}"))
    if tree["error"]:
        raise ExpressionSyntaxError(tree["error_message"].partition("\n")[0])
    return tree


def _parse_row_expression(text: str) -> Node:
    select, *other_selects = (statement["node"] for statement in _parse_statement(text)["statements"])
    is_bare_select = select.keys() == _SELECT_KEYS and select["from_table"]["type"] == "EMPTY"
    if other_selects or not is_bare_select or len(select["select_list"]) != 1:
        raise ExpressionSyntaxError("it must be a single expression, without other SQL clauses")
    root: Node = select["select_list"][0]
    for node in _iter_nodes(root):
        _validate_node(node)
    return root


def _iter_children(value: Any) -> Iterator[Node]:
    """Yield the nearest expression nodes inside `value`, which is any part of a syntax tree."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, dict) and "class" in item:
                yield item
            else:
                yield from _iter_children(item)


def _iter_nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in _iter_children(node):
        yield from _iter_nodes(child)


def _get_function_name(node: Node) -> str:
    return str(node.get("function_name", "")).lower()


def _get_reference(node: Node) -> str:
    return ".".join(node["column_names"])


def _get_literal(node: Node) -> str:
    return str(node["literal"].get("text", ""))


def _validate_node(node: Node) -> None:
    name = _get_function_name(node)
    if node["class"] not in _ROW_NODE_CLASSES:
        raise ExpressionSyntaxError(f"{node['class'].lower()} syntax is not allowed in an expression over one row")
    # The optimizer copies the operand of IN for each list item, which would compound.
    if node["type"] in _IN_TYPES and any(inner["type"] in _IN_TYPES for inner in _iter_nodes(node["children"][0])):
        raise ExpressionSyntaxError("an IN cannot be in the operand of another IN")
    if node["class"] == "TYPE" and node["type_name"].lower() not in _CAST_TYPES:
        raise ExpressionSyntaxError(f"the type {node['type_name']} is not supported")
    if node["class"] == "FUNCTION" and name not in _FUNCTIONS | _MACROS:
        raise ExpressionSyntaxError(f"{name}() is not one of the supported functions of one row")
    if wildcard := _WILDCARD_BY_FUNCTION.get(name):  # Matching backtracks at each wildcard.
        for pattern in list(_iter_children(node))[1:2]:
            if pattern["class"] != "CONSTANT" or _get_literal(pattern).count(wildcard) > _MAX_WILDCARD_COUNT:
                raise ExpressionSyntaxError(
                    f"a pattern must be a constant with at most {_MAX_WILDCARD_COUNT} of {wildcard}. "
                    "Use contains() or regexp_matches()"
                )


def _compute_copy_factor(node: Node) -> int:
    """Return an upper bound on how often a part of `node` is repeated once its macros are expanded."""
    name = _get_function_name(node)
    factor = 2 if name in _MACROS or name in _REWRITE_BY_FUNCTION or node["class"] == "BETWEEN" else 1
    return factor * max(map(_compute_copy_factor, _iter_children(node)), default=1)
