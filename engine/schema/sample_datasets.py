"""The bundled sample datasets."""

from pathlib import Path

from engine.schema.base import FrozenStruct
from engine.schema.exceptions import make_unknown_name_error
from engine.schema.problem_types import ProblemTypeName
from engine.schema.study import Study

SAMPLE_PREFIX = "sample:"


class Sample(FrozenStruct, frozen=True):
    """A bundled dataset. `target` is its default target column, if it has one, and `task` is inferred from it."""

    name: str
    target: str | None
    description: str
    task: ProblemTypeName = "classification"

    @property
    def path(self) -> Path:
        return Path(__file__).parent.parent / "samples" / f"{self.name}.csv"


SAMPLES = (
    Sample("churn", "churned", "Synthetic: subscribers, and who left"),
    Sample("houses", "price", "Synthetic: house sales with a skewed price", "regression"),
    Sample("spam", "label", "Synthetic: messages with counts and two noise columns"),
    Sample("credit", "outcome", "Synthetic: loan applications with missing values"),
    Sample("fraud", "fraud", "Synthetic: card payments, about 1% fraud"),
    Sample("customers", None, "Synthetic: four customer segments and a few outliers"),
    Sample("transactions", "fraud", "Synthetic: account activity, about 5% known fraud"),
    Sample("shapes", "shape", "Synthetic: two crescents and a ring"),
    Sample("scatter", "shape", "Synthetic: the same shapes among scattered outliers"),
    Sample("browsing", None, "Synthetic: page views by user and product category"),
    Sample("shoppers", None, "Synthetic: three overlapping segments in two columns"),
    Sample("machines", "fault", "Synthetic: sensor readings, eight of them noise"),
    Sample("subscribers", None, "Synthetic: five new rows for a churn model"),
    Sample("cancer", "diagnosis", "Real: Wisconsin breast cancer measurements"),
    Sample("wine", "cultivar", "Real: the chemistry of three Italian wines"),
    Sample("digits", "digit", "Real: 8 × 8 images of handwritten digits"),
    Sample("diabetes", "progression", "Real: diabetes progression after one year", "regression"),
)


def find_sample(source: str) -> Sample | None:
    """Return the sample for a `sample:NAME` source, or None for other sources. An unknown NAME raises `UsageError`."""
    if not source.startswith(SAMPLE_PREFIX):
        return None
    samples_by_name = {sample.name: sample for sample in SAMPLES}
    name = source.removeprefix(SAMPLE_PREFIX)
    if name not in samples_by_name:
        raise make_unknown_name_error("sample", name, samples_by_name)
    return samples_by_name[name]


def make_default_study(source: str) -> Study:
    """Return a study of `source` with default options, including a sample's default target."""
    sample = find_sample(source)
    return Study(source, target=sample.target if sample else None)


def find_sample_task(source: str, target: str | None) -> ProblemTypeName | None:
    """Return the task of the sample `source` if `target` is its default target or None. No file is read."""
    for sample in SAMPLES:
        if source == SAMPLE_PREFIX + sample.name and sample.target and target in (None, sample.target):
            return sample.task
    return None


def resolve_source_path(source: str) -> Path:
    """Return the file path of `source`, which is a path or `sample:NAME`."""
    sample = find_sample(source)
    return sample.path if sample else Path(source)
