"""Class labels that are numbers or boolean literals are shown with the target's name."""

import re

import pytest

from engine.schema.step_registry import get_step
from tests.support import tables
from tui.views.view_text import iter_view_text


@pytest.mark.parametrize(("negative", "positive"), [("0", "1"), ("FALSE", "TRUE")])
def test_coded_labels_are_qualified_by_the_target(engine, write_table, negative, positive):
    table = tables.make_mixed_table()
    path = write_table(table.assign(survived=table.pop("label").map({"no": negative, "yes": positive})))
    for name in ("data", "metrics", "roc", "cv", "errors"):
        options = {} if name == "data" else {"model": "logistic"}
        response = engine.run_step(name, path, target="survived", **options)
        view_module = get_step(name).import_module("tui.views.steps")
        view = view_module.build_view(response, view_module.State())
        text = "\n".join(iter_view_text(view.replace(findings=view.merge_findings(response.findings))))
        assert f"survived = {positive}" in text, name
        assert not re.search(rf"class (= )?({negative}|{positive})\b", text), name
