"""The findings below a step's panels."""

from collections.abc import Sequence

from engine.schema.findings import PREVIEW_CODE, Finding
from tui.render.lines import Line, justify_line, make_padding, make_segment, measure_line, truncate_line
from tui.render.panels import render_finding

_OVERFLOW_LABEL_WIDTH = 13


def rank_findings(
    findings: Sequence[Finding], response_findings: Sequence[Finding] = ()
) -> tuple[list[Finding], list[Finding]]:
    """Split `findings` into the pinned ones, which are always visible, and the rest. Warnings lead each list.

    Pinned are any preview warning, the verdicts and the worst further warning: a leak, which invalidates every score,
    or else the first, unless one with its code is already pinned. The verdicts are the first of `findings` and of
    `response_findings`, which differ if the view describes its own state, such as a threshold. Among the rest, those
    that only report a safeguard come last.
    """
    verdicts = [
        next((finding for finding in candidates if finding.code != PREVIEW_CODE), None)
        for candidates in (findings, response_findings)
    ]
    pinned = [finding for finding in findings if finding.code == PREVIEW_CODE or finding in verdicts]
    others = [finding for finding in findings if finding not in pinned]
    others.sort(
        key=lambda finding: (
            finding.level != "warning",
            finding.code != "leak",
            bool(finding.suggested_fix and finding.suggested_fix.disables_safeguard),
        )
    )
    pinned_codes = {finding.code for finding in pinned if finding.level == "warning"} - {"leak"}
    if others and others[0].level == "warning" and others[0].code not in pinned_codes:
        pinned.append(others.pop(0))
    return sorted(pinned, key=lambda finding: finding.level != "warning"), others


def render_findings_bar(
    pinned: Sequence[Finding], others: Sequence[Finding], width: int, min_height: int, max_height: int
) -> list[Line]:
    """Render `pinned`, growing from `min_height` to `max_height` lines for them, and as many `others` as then fit.

    Only the first finding with a recommended fix shows the `f` key, which applies it.
    """
    findings = [*pinned, *others]
    first_fixable = next((finding for finding in findings if finding.recommended_fix), None)
    wrapped = [render_finding(finding, width - 2, "f" if finding is first_fixable else "") for finding in findings]
    heights = [len(finding_lines) for finding_lines in wrapped[: len(pinned)]]
    while sum(heights) > max(max_height, len(pinned)):
        heights[heights.index(max(heights))] -= 1
    height = max(min_height, sum(heights))
    if others and pinned and sum(heights) == height < max_height:  # The overflow label may need a line.
        height += measure_line(wrapped[len(pinned) - 1][-1]) > width - _OVERFLOW_LABEL_WIDTH
    for finding_lines in wrapped[len(pinned) :]:
        heights.append(min(len(finding_lines), height - sum(heights)))
    hidden_count = sum(len(finding_lines) > count for finding_lines, count in zip(wrapped, heights, strict=True))
    lines: list[Line] = []
    for index, (finding_lines, count) in enumerate(zip(wrapped, heights, strict=True)):
        lines += finding_lines[:count]
        covers_label = hidden_count and index >= len(pinned) and len(lines) == height
        if 0 < count < len(finding_lines):
            continued_line = [*lines[-1], make_padding(1), *finding_lines[count][1:], make_padding(width)]
            lines[-1] = truncate_line(continued_line, width - _OVERFLOW_LABEL_WIDTH)
        elif count and covers_label:
            lines[-1] = truncate_line(lines[-1], width - _OVERFLOW_LABEL_WIDTH)
    lines += [[]] * (height - len(lines))
    overflow_label = [make_segment("!", "accent", bold=True), make_segment(f" {hidden_count} more", "muted")]
    if hidden_count and measure_line(lines[-1]) + measure_line(overflow_label) < width - 2:
        lines[-1] = justify_line(lines[-1], overflow_label, width - 2)
    return [[make_padding(1), *line] for line in lines]
