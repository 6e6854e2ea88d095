from engine.schema.findings import SuggestedFix
from engine.schema.study import Study
from tui.history import SessionState, list_change_labels


def test_error_costs_propagate_to_final_step_and_decision_log():
    initial_state = SessionState("opened", Study("table.csv"))
    with_cost = initial_state.apply_fix(SuggestedFix("miss-cost 5", params={"miss_cost": 5}), "improve")
    with_budget = with_cost.apply_fix(SuggestedFix("budget 9", params={"budget": 9}), "improve")
    assert with_budget.params["final"] == with_budget.params["roc"] == {"miss_cost": 5}
    assert list_change_labels([initial_state, with_cost, with_budget]) == ["miss-cost 5"]
