"""The screen of the `ensemble` step."""

from engine.schema.steps.ensemble import Result
from tui import bindings
from tui.actions.options_form import edit_option
from tui.screens.leaderboard_screen import LeaderboardScreen
from tui.views.steps.ensemble import MEMBER_KEYS, State, list_member_candidates
from tui.widgets.layout import hsplit, vsplit


class Screen(LeaderboardScreen[Result, State]):
    """Compares voting, stacking and bagging with their member models."""

    HELP = """An ensemble can beat its members when they are about equally good and make different errors. In hard
    voting each member predicts a class, and a tie goes to the class with the higher mean probability. Soft voting
    averages the probabilities, and weighted voting gives the useful members more weight. Stacking learns the
    combination with a logistic regression. Bagging fits one model on many bootstrap samples, which reduces its
    variance. For regression there is no hard vote: votes average the predictions, and stacking is a linear regression.

    ★ marks the simplest entry that is not significantly worse than the best. The weights and the stacking model are
    never fitted on the rows that they are scored on. "predict" is the time per row: a vote's is its members' total.

    The key beside a member toggles it. Each model is fitted once, so votes update immediately. "gain" is the soft
    vote's improvement with that member; gray means no significant difference.

    Read the error overlap by row: knn 20% … 60% under tree means that knn misclassifies 20% of rows, and tree also
    misclassifies 60% of those. For regression the table is the residual correlation: the further two members are
    below 1, the more error their average cancels."""
    NARROW_PAGES = (
        hsplit("models", "members", weights=(23, 17)),
        hsplit(vsplit("errors", "folds"), "bagging", weights=(6, 5)),
    )
    WIDE_PAGES = (
        vsplit(
            hsplit("models", "members", weights=(2, 1)),
            hsplit(vsplit("errors", "folds"), "bagging"),
        ),
    )
    BINDINGS = [
        bindings.create_binding("1", "toggle_member(0)", "member", "Toggle a member by its key", "0–9 -"),
        *(
            bindings.create_hidden_binding(key, f"toggle_member({index})")
            for index, key in enumerate(MEMBER_KEYS)
            if index
        ),
        bindings.create_binding("plus,equals_sign", "edit_members", "", "Edit the list of members", "+"),
    ]

    def action_edit_members(self) -> None:
        """Edit the list of members."""
        edit_option(self, "member", [member.name for member in self.response.result.members] if self.response else None)

    def action_toggle_member(self, index: int) -> None:
        """Toggle the member at `index` of the list."""
        # Use the previous response while the next is pending, so that no key press is lost.
        run = self.session.runs.get(self.step.name)
        if not run or not run.response or index >= len(names := list_member_candidates(run.response.result)):
            return
        name, members = names[index], self.params.members or [member.name for member in run.response.result.members]
        if name not in members:
            self.set_params(f"added member {name}", member=[*members, name])
        elif len(members) > 2:
            self.set_params(f"removed member {name}", member=[other for other in members if other != name])
        else:
            self.show_message("Voting needs at least 2 members. Enable another one first.")
