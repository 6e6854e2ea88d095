"""The view of the `cv` step."""

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.metrics import METRICS
from engine.schema.protocol import StepResponse
from engine.schema.steps.cv import Result, StrategyResult
from tui.views.blocks import Axis, Cell, Panel, Plot, ReferenceLine, Series, Span, Table, View
from tui.views.scores import build_error_bars, build_score_cells

_STRATEGY_TITLES = {
    "plain": "K-fold",
    "stratified": "Stratified k-fold",
    "grouped": "Group k-fold",
    "time": "Time series split",
}


class State(FrozenStruct, frozen=True):
    """View state. This view has none."""


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the strategy summary, a fold table per strategy, and the plot of the target by fold."""
    result, study = response.result, response.study
    if study.positive is None:
        target_header, plot_title = f"mean {study.target}", f"Mean {study.target} by fold"
    else:
        target_header = study.format_class()
        plot_title = f"Fraction of {target_header} by fold"
    title = METRICS[result.metric].title
    primary_strategy = result.strategies[0]
    repeat_count = max(fold.repeat for strategy in result.strategies for fold in strategy.folds)
    fold_summary = formatting.format_count(max(fold.fold for fold in primary_strategy.folds), "fold") + (
        f" × {repeat_count} repeats" if repeat_count > 1 else ""
    )
    panels = {
        "strategies": Panel(
            f"{title[:1].upper()}{title[1:]} by split strategy · {fold_summary}",
            [_build_strategies_table(result, target_header)],
        )
    }
    # All folds use one scale, so that error bars are comparable across panels.
    folds = [(color, fold) for color, strategy in enumerate(result.strategies) for fold in strategy.folds]
    error_bars = iter(
        build_error_bars(
            [fold.score for _, fold in folds],
            [color for color, _ in folds],
            primary_strategy.score.value if primary_strategy.score else None,
        )
    )
    for strategy in result.strategies:
        fold_bars = [next(error_bars) for _ in strategy.folds]
        table = _build_folds_table(result, strategy, fold_bars, target_header, repeat_count > 1)
        panels[strategy.name] = Panel(_STRATEGY_TITLES[strategy.name], [table])
    panels["positive_rate"] = Panel(plot_title, [_build_target_plot(result)])
    return View(panels)


def _get_strategy_label(strategy: StrategyResult) -> str:
    return "k-fold" if strategy.name == "plain" else strategy.name


def _build_strategies_table(result: Result, target_header: str) -> Table:
    error_bars = build_error_bars([strategy.score for strategy in result.strategies], range(len(result.strategies)))
    rows: list[list[Cell]] = []
    for color, (strategy, error_bar) in enumerate(zip(result.strategies, error_bars, strict=True)):
        is_in_use = strategy.name == result.active_strategy
        is_optimistic = (
            strategy.difference is not None
            and strategy.difference.verdict == "better"
            and result.active_strategy != "stratified"
        )
        if is_in_use:
            verdict = Span("in use", "warning" if is_optimistic else "good")
        elif is_optimistic:
            verdict = Span("optimistic", "warning")
        else:
            verdict = Span(strategy.difference.verdict if strategy.difference else "", "muted")
        mean_text, std_text = (
            "n/a" if value is None else formatting.format_metric_value(value, result.metric, strategy.mean)
            for value in (strategy.mean, strategy.std)
        )
        target_range = result.format_target_range(strategy)
        rows.append(
            [
                Span(_get_strategy_label(strategy), color, bold=is_in_use),
                *build_score_cells(strategy.score, result.metric),
                verdict,
                mean_text,
                Span("" if strategy.std is None else f"± {std_text}", "muted"),
                (" to " if target_range[0].startswith("-") else "–").join(target_range).replace("%–", "–"),
                error_bar,
            ]
        )
    return Table(
        ["", "out-of-fold", "95% CI", "", "mean", "SD", formatting.truncate_text(target_header, 12), ""],
        rows,
        "<>><>>>",
        optional_columns=[7, 6, 5, 4],
    )


def _build_folds_table(
    result: Result, strategy: StrategyResult, error_bars: list[Cell], target_header: str, is_repeated: bool
) -> Table:
    rows: list[list[Cell]] = [
        [
            Span(f"{fold.repeat}.{fold.fold}" if is_repeated else str(fold.fold), "muted"),
            f"{fold.train_count:,}",
            f"{fold.test_count:,}",
            Span(
                result.format_target_statistic(fold.target_statistic), "bad" if fold.positive_fraction == 0 else "plain"
            ),
            build_score_cells(fold.score, result.metric)[0],
            error_bar,
        ]
        for fold, error_bar in zip(strategy.folds, error_bars, strict=True)
    ]
    return Table(
        ["", "train", "test", formatting.truncate_text(target_header, 8), "score", ""],
        rows,
        ">>>>>",
        optional_columns=[1, 2],
    )


def _build_target_plot(result: Result) -> Plot:
    series = [
        Series(
            _get_strategy_label(strategy),
            range(1, len(strategy.folds) + 1),
            [fold.target_statistic for fold in strategy.folds],
            color,
        )
        for color, strategy in enumerate(result.strategies)
    ]
    overall_line = ReferenceLine("y", result.positive_fraction or result.target_mean or 0, color="muted")
    y_axis = Axis(unit="percent" if result.target_mean is None else "number")
    return Plot(series, Axis("fold", unit="integer"), y_axis, reference_lines=[overall_line])
