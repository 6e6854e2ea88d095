"""Which steps the session asks the engine to prefetch, and when."""

from unittest.mock import Mock

import pytest

from engine.schema.protocol import JobFailed, RunStep
from engine.schema.recipe import Recipe
from engine.schema.step_registry import STEPS, list_steps
from engine.schema.study import ColumnSummary, StudySummary
from tests.support.engine import make_request
from tui.history import SessionState
from tui.prefetch import list_steps_to_prefetch
from tui.session import Session

SUMMARY = StudySummary("table.csv", "", 10_000, [Mock(ColumnSummary)] * 20, target="label", task="regression")


def test_next_applicable_step_comes_first_and_shipping_steps_never():
    first, second, third, fourth, *_ = (step.name for step in list_steps("regression"))
    assert list_steps_to_prefetch(first, SUMMARY) == [second, third, fourth]
    prefetched = {name for step in STEPS for name in list_steps_to_prefetch(step.name, SUMMARY)}
    assert "residuals" in prefetched
    assert not prefetched & {"roc", "final", "predict"}


def test_table_without_target_prefetches_no_supervised_step():
    names = list_steps_to_prefetch("data", SUMMARY.replace(target=None, task=None))
    assert [step.is_supervised for step in STEPS if step.name in names] == [False] * 3


@pytest.mark.parametrize("changes", [{"row_count": 100_001}, {"columns": SUMMARY.columns * 16}])
def test_large_table_is_not_prefetched(changes):
    assert list_steps_to_prefetch("data", SUMMARY.replace(**changes)) == []


@pytest.mark.parametrize("prefetches", [True, False])
def test_session_prefetches_for_the_current_state_once_the_visible_step_is_done(engine, prefetches):
    client, request = Mock(), make_request("data", "sample:wine")
    states = [SessionState("opened", request.study)]
    session = Session(
        client, states, lambda call, *args: call(*args), Mock(), Mock(), is_persistent=False, prefetches=prefetches
    )
    session.set_current_step("data")
    session.start_step("data")
    assert not client.prefetch_steps.called
    *_, reply = engine.client.iter_replies(RunStep, request)
    client.submit.call_args.args[0](reply)
    session.push_state(session.state.replace(recipe=Recipe("tree")))
    assert list(session.runs) == ["data"]
    if not prefetches:
        assert not client.prefetch_steps.called
        return
    before, after = (call.args[0] for call in client.prefetch_steps.call_args_list)
    assert [request.step for request in before] == list_steps_to_prefetch("data", session.summary)
    assert after == [session.build_request(request.step) for request in before] != before

    session.set_current_step("cv")
    session.start_step("cv")
    client.submit.call_args.args[0](JobFailed(2, "failed", is_usage_error=True))
    session.undo()
    client.prefetch_steps.assert_called_with([])
