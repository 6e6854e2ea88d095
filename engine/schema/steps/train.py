"""Parameters and result of the `train` command."""

import msgspec

from engine.schema.base import FrozenStruct
from engine.schema.clusters import ClusterRenames
from engine.schema.metrics import ConfusionMatrix, MetricEstimates
from engine.schema.output_file import OutputFile
from engine.schema.steps import final, improve


class Params(improve.Params, frozen=True):
    """The `improve` parameters, plus cluster names and the output paths of the model and the script."""

    cluster_names: ClusterRenames = msgspec.field(default={}, name="rename")
    output: OutputFile | None = None
    script: OutputFile | None = None


class ClusterSize(FrozenStruct, frozen=True):
    """The number of rows in one cluster or anomaly action."""

    name: str
    size: int


class Result(FrozenStruct, frozen=True):
    """`metrics` and a classifier's `confusion` are copied from `test`. An unsupervised model has `clusters`."""

    metrics: MetricEstimates | None = None
    confusion: ConfusionMatrix | None = None
    test: final.Result | None = None
    improvement: improve.Result | None = None
    clusters: list[ClusterSize] = []
