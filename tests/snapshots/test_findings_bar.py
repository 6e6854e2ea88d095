"""The verdict and the worst warning are visible at 80x24."""

import gzip

import msgspec

from engine.schema.findings import Finding, SuggestedFix
from engine.schema.protocol import ResponseMessage
from engine.schema.step_registry import get_step
from tests.snapshots.replay import REPLY_DIRECTORY
from tui.widgets.findings_bar import rank_findings, render_findings_bar

WIDTH, MIN_HEIGHT, MAX_HEIGHT = 80, 4, 10
WARNINGS = [Finding("other", "warning", f"Warning {index} {'is long ' * 15}to its end.") for index in range(9)]
LEAK = Finding("leak", "warning", f"The leak {'is long ' * 20}to its end.")


def render_text(findings):
    lines = render_findings_bar(*rank_findings(findings), WIDTH, MIN_HEIGHT, MAX_HEIGHT)
    assert MIN_HEIGHT <= len(lines) <= MAX_HEIGHT
    return " ".join(" ".join("".join(segment.text for segment in line) for line in lines).split())


def iter_recorded_findings():
    for path in sorted(REPLY_DIRECTORY.iterdir()):
        if fields := msgspec.json.decode(gzip.decompress(path.read_bytes())).get("response"):
            response = ResponseMessage(1, msgspec.msgpack.encode(fields), is_final=True).decode_response(fields["step"])
            view_module = get_step(response.step).import_module("tui.views.steps")
            yield view_module.build_view(response, view_module.State()).merge_findings(response.findings)


def test_verdict_and_worst_warning_of_every_recorded_scene_are_shown_in_full():
    recorded_findings = [findings for findings in iter_recorded_findings() if findings]
    assert len(recorded_findings) > 20
    for findings in recorded_findings:
        first_warnings = [finding for finding in findings if finding.level == "warning"][:1]
        text = render_text(findings)
        assert all(" ".join(finding.text.split()) in text for finding in (findings[0], *first_warnings))
        crowded_text = render_text([findings[0], *WARNINGS, LEAK])
        assert " ".join(findings[0].text.split()) in crowded_text
        assert LEAK.text in crowded_text
        assert "! 9 more" in crowded_text


def test_verdict_of_the_response_is_pinned_after_that_of_the_view():
    view_verdict, verdict = Finding("trade-off", "info", "At 0.5"), Finding("least-cost", "info", "Lowest cost")
    pinned, others = rank_findings([view_verdict, verdict, *WARNINGS], [verdict, *WARNINGS])
    assert (pinned, others) == ([WARNINGS[0], view_verdict, verdict], WARNINGS[1:])


def test_second_warning_with_the_code_of_the_verdict_is_pinned_only_if_it_is_a_leak():
    assert rank_findings(WARNINGS) == (WARNINGS[:1], WARNINGS[1:])
    leaks = [LEAK, LEAK.replace(text="Another leak")]
    assert rank_findings(leaks) == (leaks, [])


def test_fix_key_skips_a_fix_that_disables_a_safeguard():
    opt_out = Finding("copies", "info", "Kept together.", [], SuggestedFix("split them", disables_safeguard=True))
    advice = Finding("strong-column", "info", "Strong.", [], SuggestedFix("ignore it"))
    text = render_text([Finding("score", "good", "Verdict."), opt_out, advice])
    assert text.endswith("Strong. Press f to ignore it. ● Kept together.")
    assert "Press f" not in render_text([opt_out])


def test_findings_longer_than_the_bar_share_it():
    verdict, preview = Finding("score", "good", "Verdict " * 500), Finding("preview", "warning", "Preview " * 500)
    text = render_text([preview, verdict, *WARNINGS, LEAK.replace(text="Leak " * 500)])
    assert min(text.count(word) for word in ("Preview", "Verdict", "Leak")) > 20
