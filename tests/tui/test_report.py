"""Tests for building a report and writing it as HTML, Markdown and JSON."""

import json
import re
import shlex
import signal
import threading
from contextlib import nullcontext
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.output_file import OutputFile
from engine.schema.steps.subgroups import GAP_CODE
from tests.support import tables
from tests.support.engine import make_request, run_cli
from tui.cli import output
from tui.cli.commands import tenfold
from tui.cli.flags import ParsedArguments
from tui.report.builder import build_report
from tui.report.step_selection import select_report_steps
from tui.report.writer import write_report

INJECTION_STRINGS = [
    "<script>alert(1)</script>",
    "$x$",
    "=1+1",
    '"; import os',
    "[/]",
    "[a](http://b.example) ![c](d)|e",
]


class ParsedPage(HTMLParser):
    """The tag names, text, and link or event-handler attributes of an HTML document."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.links = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src") or name.startswith("on")]

    def handle_data(self, data):
        self.text += data


def build_test_report(engine, source, step_names=(), *, all_steps=False, **options):
    """Build a report on `source`, and return it with its study."""
    step_request = make_request("final", source, **options)
    report = build_report(engine.client, step_request.study, step_request.recipe, step_names, all_steps=all_steps)
    return report, step_request.study


def write_and_read_report(report, study, path):
    """Write `report` to `path` and return the file's text."""
    write_report(report, OutputFile(str(path)), study)
    return path.read_text()


@pytest.fixture(scope="module")
def injection_report(engine, tmp_path_factory):
    """Return (report, study, column names) for a table whose names and cells contain markup and code."""
    table = tables.make_mixed_table(160)
    features = [name for name in table if name != "label"]
    table = table.rename(columns=dict(zip(features, INJECTION_STRINGS, strict=False)))
    table["label"] = table["label"].map({"yes": "<b>yes</b>", "no": "*no*"})
    table[INJECTION_STRINGS[-1]] = [INJECTION_STRINGS[row_index % 3] for row_index in range(len(table))]
    path = tmp_path_factory.mktemp("report") / "<i>.csv"
    table.to_csv(path, index=False)
    return *build_test_report(engine, path, all_steps=True, target="label", model="logistic", folds=2), [
        name for name in table if name in INJECTION_STRINGS
    ]


def test_html_has_summary_and_all_steps_without_external_links(injection_report, tmp_path):
    report, study, _ = injection_report
    page = ParsedPage(write_and_read_report(report, study, tmp_path / "report.html"))
    assert not report.skip_reasons
    assert re.search(r"Summary\s+The model beats the baseline: AUC .* on the holdout", page.text)
    step_names = [step.name for step in select_report_steps(study, all_steps=True) if step.applies_to("classification")]
    assert page.links == [f"#{name}" for name in dict.fromkeys(["final", *step_names, "decisions"])]
    assert "svg" in page.tags
    assert report.command in page.text


@pytest.mark.parametrize("suffix", ["html", "md"])
def test_column_names_and_cells_are_escaped(injection_report, tmp_path, suffix):
    report, study, column_names = injection_report
    text = write_and_read_report(report, study, tmp_path / f"report.{suffix}")
    page = ParsedPage(text if suffix == "html" else MarkdownIt("commonmark").enable("table").render(text))
    assert not page.tags & {"script", "img", "em", "link", "iframe"}
    assert all(link.startswith("#") for link in page.links)
    assert all(name in page.text for name in [*column_names, "<b>yes</b>", "*no*", "<i>.csv"])


def test_report_command_reproduces_report(injection_report, run_command, tmp_path):
    report, study, _ = injection_report
    original = json.loads(write_and_read_report(report, study, tmp_path / "original.json"))
    run_command(*shlex.split(report.command)[1:-1], tmp_path / "reproduced.json")
    reproduced = json.loads((tmp_path / "reproduced.json").read_text())
    assert reproduced["steps"]["final"]["result"] == original["steps"]["final"]["result"]
    assert reproduced["steps"]["compare"]["result"]["pick"] == original["steps"]["compare"]["result"]["pick"]
    assert reproduced["findings"] == original["findings"]


def test_spam_report_has_feature_selection_ensemble_and_error_patterns(engine, tmp_path):
    step_request = make_request("select", "sample:spam")
    fast_params = {"ensemble": {"without": ["stacking", "bagging"]}, "select": {"sizes": [5]}}
    report = build_report(
        engine.client, step_request.study, step_request.recipe, ["errors", "select", "ensemble"], fast_params
    )
    summary_codes = {finding.code for finding in report.build_summary_findings()}
    assert summary_codes & {"fewer-suffice", "fewer-better"}
    assert summary_codes & {"ensemble-helps", "single-model-suffices"}
    assert len(report.responses["select"].result.selected_columns) <= 0.7 * len(
        report.responses["select"].result.ranking
    )
    text = ParsedPage(write_and_read_report(report, step_request.study, tmp_path / "spam.html")).text
    patterns = report.responses["errors"].result.patterns
    assert (
        sum(
            all(example.content in text for example in pattern.examples[:3]) for pattern in patterns if pattern.examples
        )
        >= 3
    )


def test_report_without_target_runs_unsupervised_steps(engine, write_table, tmp_path):
    report, study = build_test_report(engine, write_table(tables.make_blobs(200, 3, cluster_count=3)), all_steps=True)
    assert {"data", "kmeans", "choose-k", "hierarchy", "dbscan", "gmm", "anomaly"} <= report.responses.keys()
    assert "final" not in report.responses
    assert "First rows" not in write_and_read_report(report, study, tmp_path / "report.md")


def test_default_report_is_short_and_has_the_history(engine, write_table, tmp_path):
    path, options = write_table(tables.make_mixed_table(120)), {"target": "label", "model": "logistic", "folds": 2}
    engine.run_step("metrics", path, ignore=["x0"], **options)
    report, study = build_test_report(engine, path, **options)
    assert {"data", "history", "final"} <= report.responses.keys()
    assert len(report.responses) <= 6
    assert report.responses["history"].result.entries[-1].run.holdout == report.responses["final"].result.metrics["auc"]
    for suffix in ("html", "md"):
        text = write_and_read_report(report, study, tmp_path / f"report.{suffix}")
        assert re.search(r"(?s)History.*2 runs were tried.*optimistic bias.*\+ x0", text)


def test_interrupted_report_has_the_steps_that_finished(engine, write_table, tmp_path, monkeypatch, request):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores SIGINT.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))

    def interrupt_after_first_step(progress):
        if progress.completed_count == 1:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(output, "show_progress", lambda: nullcontext(interrupt_after_first_step))
    monkeypatch.setattr(ParsedArguments, "create_client", lambda *_: nullcontext(engine.client))
    path, output_path = write_table(tables.make_mixed_table(120), "interrupted.csv"), tmp_path / "report.json"
    arguments = ["report", path, "--target", "label", "--step", "data", "--step", "history", "-o", output_path]
    assert "Aborted" in CliRunner().invoke(tenfold, list(map(str, arguments))).output
    report = json.loads(output_path.read_text())
    assert (list(report["steps"]), list(report["left_out"])) == (["data"], ["history"])
    assert report["findings"][0]["text"].endswith("Missing: History.")


def test_report_cancelled_before_any_step_raises_usage_error(engine):
    step_request, cancel_event = make_request("final", "sample:wine"), threading.Event()
    cancel_event.set()
    with pytest.raises(UsageError, match="no file was written"):
        build_report(engine.client, step_request.study, step_request.recipe, cancel_event=cancel_event)


def test_unknown_target_raises_usage_error(engine, write_table):
    with pytest.raises(UsageError, match="Did you mean 'label'"):
        build_test_report(engine, write_table(tables.make_mixed_table()), target="lable")


def test_unsupported_extension_fails_without_writing_files(tmp_path):
    process = run_cli("report", "sample:churn", "-o", tmp_path / "report.pdf")
    assert (process.returncode, list(tmp_path.iterdir())) == (2, [])
    assert ".html, .md or .json" in process.stderr


def test_summary_names_only_the_first_subgroup_gaps(injection_report):
    report = injection_report[0]
    gaps = [Finding(GAP_CODE, "warning", f"Gap {index}") for index in range(7)]
    report = replace(report, responses=report.responses | {"subgroups": report.primary_response.replace(findings=gaps)})
    assert [finding for finding in report.build_summary_findings() if finding.code == GAP_CODE] == gaps[:2]


def test_regression_report_has_its_own_steps_and_wording(engine, write_table, tmp_path):
    path, step_names = write_table(tables.make_regression_table(120)), ["final", "residuals", "roc"]
    report, study = build_test_report(engine, path, step_names, target="label", model="linear")
    assert list(report.skip_reasons) == ["roc"]
    for suffix in ("html", "md"):
        text = write_and_read_report(report, study, tmp_path / f"report.{suffix}")
        assert re.search(r"(?s)Summary.*RMSE .* on the holdout.*90% prediction intervals cover.*Residuals", text)
        assert "label is predicted as a number" in text
        assert "positive class" not in text
