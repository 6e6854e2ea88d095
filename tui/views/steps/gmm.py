"""View of the `gmm` step."""

from engine.schema import formatting
from engine.schema.clusters import FeatureContrast
from engine.schema.protocol import StepResponse
from engine.schema.steps.gmm import COVARIANCE_TYPES, Component, MixtureResult, Result
from tui.views.blocks import (
    Axis,
    Bar,
    Cell,
    ColorRole,
    Marker,
    Panel,
    Paragraph,
    Plot,
    ReferenceLine,
    Series,
    Span,
    Table,
    View,
    clamp_index,
)
from tui.views.clusters import (
    SegmentState,
    build_cluster_panels,
    build_replay_hint,
    build_replay_panel,
    format_cluster_tag,
    list_cluster_states,
)

_MAX_MEAN_COLUMNS = 6
_PHASE_NAMES = ("E step: memberships", "M step: components")


class State(SegmentState, frozen=True):
    """Adds the index of the row whose membership probabilities are shown."""

    row_cursor: int = 0


def get_selected_fit(result: Result, state: State) -> MixtureResult:
    """Return the fit whose k is nearest to `state.k`, which defaults to `result.k`."""
    return min(result.fits, key=lambda fit: abs(fit.score.k - (state.k or result.k)))


def iter_static_states(response: StepResponse[Result], state: State) -> list[State]:
    """Return one state per cluster, so that static output includes every profile."""
    return list_cluster_states(get_selected_fit(response.result, state).clustering, state)


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the cluster, BIC, membership probability, covariance, component and trace panels for the selected k."""
    result = response.result
    selected = get_selected_fit(result, state)
    score, clustering = selected.score, selected.clustering
    panels = build_cluster_panels(clustering, result.projection, state.cluster, response.study.target)
    panels["clusters"] = panels["clusters"].replace(title=f"{panels['clusters'].title} · {score.covariance} covariance")
    cursor = clamp_index(state.cluster, len(clustering.clusters))
    convergence_text = "converged" if score.converged else "not converged"
    iterations_text = formatting.format_count(score.iteration_count, "iteration")
    panels["trace"] = Panel("EM trace", [build_replay_hint(score.k, result.k)])
    if score.k == result.k:
        position = state.get_replay_position(result.replay)
        panels["trace"] = _build_trace_panel(result, position)
        panels["projection"] = build_replay_panel(
            result.projection, clustering, result.replay, position, "mean", _PHASE_NAMES
        )
    return View(
        panels
        | {
            "bic": Panel(f"BIC · k = {result.recommended_k} recommended", [_build_bic_plot(result, selected)]),
            "confidence": Panel("Membership probability", _build_confidence_tables(selected)),
            "membership": _build_membership_panel(selected, state.row_cursor),
            "uncertain": _build_contrast_panel("All clusters", selected.uncertain_contrasts),
            "cluster_contrast": _build_contrast_panel(
                f"Within {format_cluster_tag(cursor).text}", selected.cluster_contrasts[cursor]
            ),
            "scores": Panel(
                f"Covariance types at k = {score.k}",
                [_build_score_table(result, selected), _build_kmeans_note(selected)],
            ),
            "components": Panel(
                f"Weights, means ± standard deviations · {convergence_text} in {iterations_text}",
                [_build_component_table(selected, cursor)],
            ),
        },
        clustering.findings,
        get_selected_fit(result, State()).clustering.findings,
    )


def _build_trace_panel(result: Result, position: int | None) -> Panel:
    """Plot the log-likelihood by iteration, and mark the one at the replay's `position`."""
    selected = result.trace[-1 if position is None else position // 2]
    series = Series("", [entry.iteration for entry in result.trace], [entry.log_likelihood for entry in result.trace])
    x_axis = Axis("EM iteration", 1, max(len(result.trace), 2), unit="integer")
    plot = Plot([series], x_axis, Axis(), [Marker(selected.iteration, selected.log_likelihood, glyph="◆")])
    decrease = max(series.y) - series.y[-1]
    note = Paragraph(f"It ends {decrease:.2f} below its peak, as each M step adds reg_covar to the variances.", "muted")
    return Panel(f"Log-likelihood {selected.log_likelihood:,.1f}", [note, plot] if round(decrease, 2) else [plot])


def _build_membership_panel(selected: MixtureResult, cursor: int) -> Panel:
    membership = selected.memberships[clamp_index(cursor, len(selected.memberships))]
    rows: list[list[Cell]] = [
        [format_cluster_tag(index), formatting.format_percent(probability), Bar(probability, index)]
        for index, probability in enumerate(membership.probabilities)
    ]
    return Panel(f"Probabilities of {membership.name}", [Paragraph(membership.advice), Table([], rows, "<>")])


def _build_contrast_panel(title: str, contrasts: list[FeatureContrast]) -> Panel:
    if not contrasts:
        return Panel(title, [Paragraph("Too few uncertain or confident rows to compare.", "muted")])
    max_distance = max(1.0, contrasts[0].distance)
    rows: list[list[Cell]] = [
        [
            contrast.column,
            Span(contrast.value, bold=True),
            contrast.other_value,
            f"{contrast.distance:.2f}",
            Bar(contrast.distance / max_distance),
        ]
        for contrast in contrasts
    ]
    header = ["median/mode", "uncertain", "confident", "effect size", ""]
    return Panel(title, [Table(header, rows, "<>>>", optional_columns=[4, 3])])


def _build_bic_plot(result: Result, selected: MixtureResult) -> Plot:
    series = []
    for color, covariance_type in enumerate(COVARIANCE_TYPES):
        if scores := [score for score in result.candidates if score.covariance == covariance_type]:
            series.append(
                Series(covariance_type, [score.k for score in scores], [score.bic for score in scores], color)
            )
    series.append(
        Series("AIC", [fit.score.k for fit in result.fits], [fit.score.aic for fit in result.fits], "muted", "dotted")
    )
    return Plot(
        series,
        Axis("k", 1, max(result.fits[-1].score.k, 2), unit="integer"),
        Axis(),
        [],
        [ReferenceLine("x", selected.score.k)],
    )


def _build_confidence_tables(selected: MixtureResult) -> list[Table]:
    confidence = selected.confidence
    bands: tuple[tuple[str, int, ColorRole], ...] = (
        ("≥ 80%", confidence.high_count, "good"),
        ("60–80%", confidence.medium_count, "warning"),
        ("< 60%", confidence.low_count, "bad"),
    )
    row_count = confidence.high_count + confidence.medium_count + confidence.low_count
    band_rows: list[list[Cell]] = [
        [name, f"{count:,}", Span(formatting.format_percent(count / row_count), "muted"), Bar(count / row_count, color)]
        for name, count, color in bands
    ]
    uncertain_groups = (
        (confidence.borderline_count, "borderline", "test both actions"),
        (confidence.outlier_count, "unusual", "check each for errors"),
    )
    advice_rows: list[list[Cell]] = [
        [f"{count:,} {name}", Span(text, "muted")] for count, name, text in uncertain_groups if count
    ]
    tables = [Table([], band_rows, "<>>")]
    if advice_rows:
        tables.append(Table(["under 70%"], advice_rows, ">", wrap_column=1))
    return tables


def _build_score_table(result: Result, selected: MixtureResult) -> Table:
    rows: list[list[Cell]] = [
        [
            Span(text, "good" if score == selected.score else "plain", score == selected.score)
            for text in (score.covariance, *(f"{value:,.1f}" for value in (score.bic, score.aic, score.log_likelihood)))
        ]
        for score in result.candidates
        if score.k == selected.score.k
    ]
    return Table(["", "BIC", "AIC", "log-lik."], rows, "<>>>", optional_columns=[3])


def _build_kmeans_note(selected: MixtureResult) -> Paragraph:
    if selected.kmeans_ari >= 0.9:
        similarity = "the same"
    elif selected.kmeans_ari >= 0.6:
        similarity = "similar"
    else:
        similarity = "different"
    silhouette_text = "" if selected.kmeans_silhouette is None else f"; silhouette {selected.kmeans_silhouette:.2f}"
    return Paragraph(
        f"K-means finds {similarity} clusters (adjusted Rand {selected.kmeans_ari:.2f}{silhouette_text}).", "muted"
    )


def _format_mean_and_deviation(component: Component, column: str) -> str:
    return f"{component.formatted_means[column]} ± {formatting.format_number(component.standard_deviations[column], 2)}"


def _build_component_table(selected: MixtureResult, cursor: int) -> Table:
    """Tabulate component weights and means, starting with the columns that distinguish cluster `cursor`."""
    numeric_columns = selected.components[0].formatted_means
    distinguishing_columns = [
        feature.column for feature in selected.clustering.clusters[cursor].features if feature.column in numeric_columns
    ]
    columns = list(dict.fromkeys([*distinguishing_columns, *numeric_columns]))[:_MAX_MEAN_COLUMNS]
    rows: list[list[Cell]] = [
        [
            format_cluster_tag(index),
            f"{component.weight:.3f}",
            *(_format_mean_and_deviation(component, name) for name in columns),
        ]
        for index, component in enumerate(selected.components)
    ]
    optional_columns = range(len(columns) + 1, 2, -1)
    header = ["", "weight", *(formatting.truncate_text(name, 20) for name in columns)]
    return Table(header, rows, "<" + ">" * (len(columns) + 1), optional_columns=optional_columns, cursor=cursor)
