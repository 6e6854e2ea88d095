import pytest

from engine.schema.step_registry import STEPS
from tests.snapshots.scenes import SHARED_SCENARIOS, STEP_SCENARIOS, TERMINAL_SIZES, press_keys

STEP_NAMES = [step.name for step in STEPS]
# The shared scenes with a wide layout of their own. The others are dialogs, or steps that have a wide snapshot.
WIDE_SCENE_NAMES = ("open", "rows", "guide", "lesson", "history", "improve", "metrics-regression", "final-regression")


@pytest.mark.parametrize("size", TERMINAL_SIZES)
@pytest.mark.parametrize("step", STEP_NAMES)
def test_step_screen_matches_snapshot(snap_compare, replay_client, step, size):
    scenario = STEP_SCENARIOS[step]
    app = scenario.create_app(replay_client, step)
    assert snap_compare(
        app, terminal_size=TERMINAL_SIZES[size], run_before=lambda pilot: press_keys(pilot, scenario.setup_keys)
    )


@pytest.mark.parametrize("step", STEP_NAMES)
def test_step_interaction_matches_snapshot(snap_compare, replay_client, step):
    scenario = STEP_SCENARIOS[step]
    keys = f"{scenario.setup_keys} {scenario.keys}"
    app = scenario.create_app(replay_client, step)
    assert snap_compare(app, terminal_size=TERMINAL_SIZES["80x24"], run_before=lambda pilot: press_keys(pilot, keys))


@pytest.mark.parametrize(
    ("name", "size"),
    [*((name, "80x24") for name in SHARED_SCENARIOS), *((name, "140x40") for name in WIDE_SCENE_NAMES)],
)
def test_shared_screen_matches_snapshot(snap_compare, replay_client, name, size, tmp_path, monkeypatch):
    (directory := tmp_path / "tables" / "archive").mkdir(parents=True)
    (directory.parent / "orders.csv").write_text("item,price\npen,2\n")
    scenario = SHARED_SCENARIOS[name]
    if not scenario.reads_repository_files:
        monkeypatch.chdir(directory.parent)
    monkeypatch.setenv("HOME", str(tmp_path))
    app = scenario.create_app(replay_client, "metrics")
    assert snap_compare(
        app, terminal_size=TERMINAL_SIZES[size], run_before=lambda pilot: press_keys(pilot, scenario.keys)
    )
