"""Findings about the residuals of a regression. Each needs an effect that is both significant and large."""

from collections.abc import Iterator, Sequence

import numpy as np

from engine.evaluation.confidence_intervals import estimate_fraction
from engine.evaluation.predictions import Predictions
from engine.problem.target_limits import find_target_limit
from engine.schema import formatting
from engine.schema.findings import Finding
from engine.schema.metrics import Estimate, ResidualBin
from engine.tables.column import Column

# The whole interval of the mean residual must exceed this fraction of the same rows' MAE: overall, and in a fifth.
_MIN_OVERALL_BIAS, _MIN_BIN_BIAS = 0.1, 0.4
_BIAS_MARGIN_FACTOR = 1.4  # Bonferroni's correction for the six tests of bias.
_MIN_SPREAD_RATIO = 1.5
_SKEW_MARGIN_FACTOR = 1.5  # The median is estimated too.
_TAIL_FRACTION, _MIN_TAIL_ROWS, _MIN_ONE_SIDED_FRACTION = 0.1, 20, 2 / 3


def report_residual_patterns(
    predictions: Predictions, target: Column, overall: ResidualBin, bins: Sequence[ResidualBin]
) -> list[Finding]:
    """Return the findings on bias, spread, skew and limits of `target`. `bins` are in order of prediction."""
    findings = [
        *_report_bias(target.name, overall, bins),
        *_report_spread(bins),
        *_report_skew(predictions),
        *_report_limits(predictions, target),
    ]
    text = f"No sign of bias, changing spread, skew or a cap. The mean residual is {_format_mean_residual(overall)}."
    return findings or [Finding("no-residual-pattern", "good", text)]


def _report_bias(target_name: str, overall: ResidualBin, bins: Sequence[ResidualBin]) -> Iterator[Finding]:
    if _is_biased(overall, _MIN_OVERALL_BIAS):
        scope, biased_bin = "the predictions", overall
    elif biased_bins := [item for item in bins if _is_biased(item, _MIN_BIN_BIAS)]:
        biased_bin = max(biased_bins, key=lambda item: abs(item.mean_residual.value) / item.mae.value)
        scope = f"predictions of {biased_bin.label}"
    else:
        return
    direction = "low" if biased_bin.mean_residual.value > 0 else "high"
    text = f"Bias: {scope} are too {direction}, with a mean residual of "
    yield Finding("biased", "warning", f"{text}{_format_mean_residual(biased_bin)}.", [target_name])


def _is_biased(residual_bin: ResidualBin, min_fraction: float) -> bool:
    bias = residual_bin.mean_residual
    margin = _BIAS_MARGIN_FACTOR * (bias.high - bias.value)
    return residual_bin.row_count > 1 and abs(bias.value) - margin > min_fraction * residual_bin.mae.value


def _format_mean_residual(residual_bin: ResidualBin) -> str:
    return formatting.format_score_with_interval(residual_bin.mean_residual, "mae")


def _report_spread(bins: Sequence[ResidualBin]) -> Iterator[Finding]:
    lowest, highest = bins[0].mae, bins[-1].mae
    for trend, smaller, larger in (("growing", lowest, highest), ("shrinking", highest, lowest)):
        if larger.low > smaller.high and larger.value > _MIN_SPREAD_RATIO * smaller.value:
            lowest_text, highest_text = (formatting.format_score(mae, "mae") for mae in (lowest, highest))
            text = (
                f"{trend.capitalize()} spread (heteroscedasticity): MAE is {lowest_text} for the lowest predictions "
                f"and {highest_text} for the highest."
            )
            yield Finding(f"{trend}-spread", "info", text)


def _report_skew(predictions: Predictions) -> Iterator[Finding]:
    """Report if the residuals farthest from their median lie mostly on one side, which no single outlier decides."""
    residuals = predictions.y - predictions.y_pred
    deviations = residuals - np.median(residuals)
    tail_count = min(
        max(_MIN_TAIL_ROWS, round(_TAIL_FRACTION * len(residuals))), int(np.count_nonzero(deviations)) // 2
    )
    if not tail_count:
        return
    tail_indices = np.argsort(np.abs(deviations), kind="stable")[-tail_count:]
    right = estimate_fraction(deviations[tail_indices] > 0, predictions.groups[tail_indices])
    left = Estimate(1 - right.value, 1 - right.high, 1 - right.low)
    for side, position, fraction in (("right", "above", right), ("left", "below", left)):
        margin = _SKEW_MARGIN_FACTOR * (fraction.value - fraction.low)
        if fraction.value >= _MIN_ONE_SIDED_FRACTION and fraction.value - margin > 0.5:
            text = (
                f"The residuals are {side}-skewed: of the {tail_count:,} farthest from their median, "
                f"{formatting.format_percent(fraction.value)} are {position} it."
            )
            yield Finding("skewed-residuals", "info", text)


def _report_limits(predictions: Predictions, target: Column) -> Iterator[Finding]:
    """Report a maximum or minimum of the target that far more rows have than the values next to it."""

    def describe_limit(*, is_upper: bool) -> str | None:
        if not (limit := find_target_limit(predictions.y, predictions.groups, is_upper=is_upper)):
            return None
        percentage = formatting.format_percent(limit.row_count / len(predictions.y))
        return f"{target.format_value(limit.value)} in {limit.row_count:,} rows ({percentage})"

    if limit_text := describe_limit(is_upper=True):
        text = (
            f"{target.name} looks capped: it is at its maximum of {limit_text}. Their true values may be higher, "
            "which no model can learn from this table."
        )
        yield Finding("capped-target", "warning", text, [target.name])
    if limit_text := describe_limit(is_upper=False):
        text = f"{target.name} is at its minimum of {limit_text}, which form a diagonal line in the residual plot."
        yield Finding("floored-target", "info", text, [target.name])
