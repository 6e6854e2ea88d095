"""Test driver for the engine. It uses a real client and takes options by flag name."""

import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from engine.schema.output_file import OutputFile
from engine.schema.protocol import ExportFile, FetchRows, ResponseMessage, RunStep, StepRequest
from engine.schema.recipe import Recipe
from engine.schema.sample_datasets import make_default_study
from engine.schema.step_registry import get_step
from engine.schema.study import Study

TENFOLD_COMMAND = [sys.executable, "-P", "-m", "tui.main"]


def make_request(step, source, **options):
    """Build a `StepRequest`, assigning each of `options` to the study, the recipe or the step parameters."""
    struct_types = (Study, Recipe, get_step(step).spec.Params)
    study, recipe, params = (
        {name: value for name, value in options.items() if name in struct_type.get_external_names()}
        for struct_type in struct_types
    )
    assert options.keys() == {*study, *recipe, *params}, "an option is not a field of Study, Recipe or Params"
    return StepRequest(
        step, make_default_study(str(source)).with_values(study), Recipe.from_dict(recipe), msgspec.to_builtins(params)
    )


def get_finding_codes(response):
    return [finding.code for finding in response.findings]


def get_finding(response, code):
    assert code in get_finding_codes(response)
    return response.findings[get_finding_codes(response).index(code)]


def run_cli(*arguments, **run_options):
    """Run `tenfold` in a subprocess and return the `CompletedProcess`."""
    return subprocess.run(
        [*TENFOLD_COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **run_options
    )


class EngineDriver:
    """Synchronous wrappers around an `EngineClient`."""

    def __init__(self, client):
        self.client = client

    def run_step(self, step, source, **options):
        *_, final_reply = self.client.iter_replies(RunStep, make_request(step, source, **options), reload_source=True)
        return final_reply.decode_response(step)

    def collect_responses(self, step, source, **options):
        """Run `step` interactively and return all of its responses, including the partial ones."""
        replies = self.client.iter_replies(
            RunStep, make_request(step, source, **options), reload_source=True, is_interactive=True
        )
        return [reply.decode_response(step) for reply in replies if isinstance(reply, ResponseMessage)]

    def fetch_rows(self, step, source, row_selector, limit=100, **options):
        *_, final_reply = self.client.iter_replies(
            FetchRows, make_request(step, source, **options), row_selector, 0, limit
        )
        return final_reply

    def export_file(self, export_name, step, source, **options):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "exported"
            list(
                self.client.iter_replies(
                    ExportFile, make_request(step, source, **options), export_name, OutputFile(str(path))
                )
            )
            return path.read_bytes()

    def export_rows(self, step, source, **options):
        """Return the output of `--rows` as a DataFrame."""
        import io

        import pandas as pd

        return pd.read_csv(io.BytesIO(self.export_file("rows", step, source, **options)))
