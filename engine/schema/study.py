"""The study: a source file with its parsing, splitting and scoring options."""

from typing import Annotated, Any, Literal

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.formatting import format_class_label
from engine.schema.metrics import MetricName
from engine.schema.problem_types import ProblemTypeName

ColumnType = Literal["number", "category", "boolean", "date", "text"]
ColumnRole = Literal["target", "feature", "id", "group", "time", "ignored"]
ScalingMethod = Literal["auto", "standard", "minmax", "robust", "none"]
DecimalSeparator = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]
_LineCount = Annotated[int, msgspec.Meta(ge=0)]

STDIN_SOURCE = "-"
DERIVATION_METAVAR = "NAME=EXPR"
DEFAULT_COVERAGE = 0.9


class Study(FrozenStruct, frozen=True):
    """A source and its options. External field names are flag names; `None` means that the value is inferred."""

    source: str
    target: Annotated[str | None, declare_option("The column to predict", metavar="COL")] = None
    task: Annotated[ProblemTypeName | None, declare_option("Predict a class or a number")] = None
    positive: Annotated[str | None, declare_option("The positive class (the least frequent)", metavar="LABEL")] = None
    ignored_columns: Annotated[list[str], declare_option("A column to exclude", metavar="COL")] = msgspec.field(
        default=[], name="ignore"
    )
    kept_columns: Annotated[list[str], declare_option("Use an inferred ID or group as a feature", metavar="COL")] = (
        msgspec.field(default=[], name="keep")
    )
    id_column: Annotated[str | None, declare_option("The column that identifies each row", metavar="COL")] = (
        msgspec.field(default=None, name="id")
    )
    column_types: Annotated[dict[str, ColumnType], declare_option("Override a column's type", metavar="COL=TYPE")] = (
        msgspec.field(default={}, name="kind")
    )
    derivations: Annotated[
        list[str], declare_option("Add a column, computed from each row in SQL", metavar=DERIVATION_METAVAR)
    ] = msgspec.field(default=[], name="derive")
    row_filter: Annotated[
        str | None, declare_option("Use only the rows for which this SQL condition is true", metavar="EXPR")
    ] = msgspec.field(default=None, name="where")
    group_column: Annotated[str | None, declare_option("Group column: no split divides a group", metavar="COL")] = (
        msgspec.field(default=None, name="group")
    )
    time_column: Annotated[str | None, declare_option("Time column: train on earlier rows only", metavar="COL")] = (
        msgspec.field(default=None, name="time")
    )
    duplicate_handling: Annotated[
        Literal["group", "split"] | None, declare_option("Whether duplicate rows stay in the same fold")
    ] = msgspec.field(default=None, name="duplicates")
    test_file: Annotated[str | None, declare_option("A file to use as the holdout", metavar="FILE")] = msgspec.field(
        default=None, name="test"
    )
    holdout_fraction: Annotated[
        float | None, declare_option("Fraction of rows in the holdout (0.2)", metavar="FRACTION")
    ] = msgspec.field(default=None, name="holdout")
    fold_count: Annotated[int, declare_option("Cross-validation folds", ge=2, le=100)] = msgspec.field(
        default=5, name="folds"
    )
    seed: Annotated[int, declare_option("Random seed", ge=0, le=2**31 - 1)] = 0
    metric: Annotated[MetricName | None, declare_option("The metric that ranks models", metavar="NAME")] = None
    coverage: Annotated[
        float, declare_option("Coverage of a regression's prediction intervals", metavar="FRACTION", gt=0, lt=1)
    ] = DEFAULT_COVERAGE
    score_column: Annotated[str | None, declare_option("Evaluate this score column, not a model", metavar="COL")] = (
        msgspec.field(default=None, name="scores")
    )
    prediction_column: Annotated[str | None, declare_option("Evaluate this column of predictions", metavar="COL")] = (
        msgspec.field(default=None, name="predictions")
    )
    scale: Annotated[ScalingMethod, declare_option("Feature scaling in the Explore steps")] = "auto"
    encoding: Annotated[str | None, declare_option("The file's text encoding", metavar="NAME")] = None
    delimiter: Annotated[str | None, declare_option("A character, or tab, spaces, none", metavar="CHAR")] = None
    header: Annotated[Literal["yes", "no"] | None, declare_option("Whether the table has a header row")] = None
    sheet: Annotated[str | None, declare_option("A worksheet, SQLite table or file in a zip", metavar="NAME")] = None
    skipped_line_count: Annotated[_LineCount | None, declare_option("Lines to skip above the table")] = msgspec.field(
        default=None, name="skip"
    )
    footer_row_count: Annotated[_LineCount | None, declare_option("Rows to skip below the table")] = msgspec.field(
        default=None, name="footer"
    )
    quotes: Annotated[Literal["yes", "no"] | None, declare_option("Whether fields can be quoted")] = None
    long_rows: Annotated[
        Literal["refuse", "skip"] | None, declare_option("How to handle rows with too many fields")
    ] = None
    decimal: Annotated[DecimalSeparator | None, declare_option("The decimal separator")] = None
    date_order: Annotated[DateOrder | None, declare_option("The date order of 01/02/2024")] = msgspec.field(
        default=None, name="dates"
    )
    missing_markers: Annotated[
        tuple[str, ...], declare_option("A missing-value marker; replaces NA, ? and so on", metavar="TEXT")
    ] = msgspec.field(default=(), name="gap")
    variant_handling: Annotated[
        Literal["merge", "keep"] | None, declare_option("Whether Yes and YES are one category")
    ] = msgspec.field(default=None, name="spellings")
    holdout_namespace: str = ""  # Holdout evaluations are counted per namespace. The guide's lessons have their own.

    @property
    def has_external_predictions(self) -> bool:
        return self.score_column is not None or self.prediction_column is not None


PARSE_OPTIONS = (
    "encoding",
    "delimiter",
    "header",
    "sheet",
    "skip",
    "footer",
    "quotes",
    "long_rows",
    "decimal",
    "dates",
    "gap",
    "spellings",
)


def make_sheet_overrides(sheet_name: str) -> dict[str, Any]:
    """Return the `Study` changes that select `sheet_name` and reset all column and layout options."""
    reset_fields = ("target", "positive", "id", "group", "time", "scores", "predictions", "header", "skip", "footer")
    changes: dict[str, Any] = {"sheet": sheet_name, "ignore": [], "keep": [], "derive": [], "kind": {}}
    return changes | dict.fromkeys(("task", "where", *reset_fields))


def split_derivation(derivation: str) -> tuple[str, str]:
    """Return the column name and the expression of a `--derive` value. Either is empty if it is absent."""
    name, _, expression = (part.strip() for part in derivation.partition("="))
    is_quoted = len(name) > 1 and name[0] == name[-1] == '"'
    return name[1:-1].replace('""', '"') if is_quoted else name, expression


class ColumnSummary(FrozenStruct, frozen=True):
    """A column's resolved type and role, its missing and distinct value counts, and its `task` as a target."""

    name: str
    column_type: ColumnType = msgspec.field(name="kind")
    role: ColumnRole
    missing_count: int = msgspec.field(name="missing")
    distinct_count: int = msgspec.field(name="distinct")
    task: ProblemTypeName = "classification"


class StudySummary(FrozenStruct, frozen=True):
    """The study with its inferred values resolved."""

    name: str
    digest: str
    row_count: int = msgspec.field(name="rows")
    columns: list[ColumnSummary]
    target: str | None = None
    positive: str | None = None
    classes: list[str] = []
    metric: MetricName | None = None
    holdout_count: int = msgspec.field(default=0, name="sealed")
    group_column: str | None = msgspec.field(default=None, name="group")
    task: ProblemTypeName | None = None
    filtered_count: int = msgspec.field(default=0, name="filtered")  # Of `row_count`, the rows that `--where` excluded.
    unavailable_models: list[str] = []  # Their libraries fail to load. Only a step that fits a model checks them.

    @property
    def kept_row_count(self) -> int:
        """The number of rows that the steps use."""
        return self.row_count - self.filtered_count

    def format_class(self, label: str | None = None) -> str:
        """Format class `label`, by default the positive one, for a sentence, a title or a legend."""
        return format_class_label((self.positive or "") if label is None else label, self.target)
