import pytest

from tests.snapshots.replay import ReplayClient


@pytest.fixture
def replay_client(request, tmp_path, monkeypatch):
    """Return a `ReplayClient`, with `TENFOLD_HOME` isolated from other tests."""
    recorder = request.getfixturevalue("engine").client if request.config.option.update_snapshots else None
    if recorder:
        recorder.start()
    monkeypatch.setenv("TENFOLD_HOME", str(tmp_path / "home"))
    return ReplayClient(recorder)
