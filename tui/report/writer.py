"""Writes a report in the format that the file extension selects."""

from pathlib import Path

import msgspec

from engine.schema.exceptions import UsageError
from engine.schema.output_file import OutputFile
from engine.schema.study import Study
from tui.report.builder import Report
from tui.report.html import render_html
from tui.report.markdown import render_markdown


def validate_report_destination(destination: OutputFile, study: Study) -> None:
    """Raise `UsageError` if `destination` has an unsupported extension or is not a valid output path for `study`."""
    if Path(destination.path).suffix.lower() not in _RENDERERS_BY_SUFFIX:
        raise UsageError(f"The report path must end in .html, .md or .json; got {destination.path}.")
    destination.validate(study)


def write_report(report: Report, destination: OutputFile, study: Study) -> None:
    """Write `report` to `destination` in the format of its extension."""
    destination.write([_RENDERERS_BY_SUFFIX[Path(destination.path).suffix.lower()](report).encode()], study)


def _render_json(report: Report) -> str:
    primary_response = report.primary_response
    fields = {
        "format": primary_response.format_version,
        "step": "report",
        "study": primary_response.study,
        "recipe": primary_response.recipe,
    }
    fields |= {"findings": report.build_summary_findings(), "steps": report.responses, "left_out": report.skip_reasons}
    return msgspec.json.encode(fields | {"decisions": report.decisions, "command": report.command}).decode() + "\n"


_RENDERERS_BY_SUFFIX = {".html": render_html, ".htm": render_html, ".md": render_markdown, ".json": _render_json}
