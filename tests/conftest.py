import gc
import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import settings

from engine.client import EngineClient
from engine.system.directories import get_app_directory
from engine.system.worker_environment import WORKER_ENVIRONMENT
from tests.support.engine import EngineDriver
from tui.cli.commands import tenfold
from tui.theme import appearance

# Tests use every core, so BLAS and OpenMP threads would busy-wait for CPU time. xdist's workers inherit these.
os.environ.update({name: value for name, value in WORKER_ENVIRONMENT.items() if name != "PYTHONSAFEPATH"})

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Collect garbage less often. At the default threshold, that takes a seventh of an app test's CPU time."""
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def isolated_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENFOLD_HOME", str(home := tmp_path_factory.mktemp("home")))
        patch.delenv("NO_COLOR", raising=False)
        (home / "config.toml").write_text("prefetch = false\n")  # It would take CPU time from other tests.
        yield home


@pytest.fixture(autouse=True)
def clear_state_directory(isolated_home):
    """Remove the holdout evaluation counts and the saved sessions of earlier tests."""
    shutil.rmtree(isolated_home / "state", ignore_errors=True)


@pytest.fixture
def empty_cache(tmp_path_factory):
    """Hide the shared engine's cache entries during a test that counts computed fits."""
    cache_directory = get_app_directory("cache")
    hidden_directory = cache_directory.rename(tmp_path_factory.mktemp("hidden") / "cache")
    cache_directory.mkdir()
    yield
    shutil.rmtree(cache_directory)
    hidden_directory.rename(cache_directory)


@pytest.fixture(autouse=True)
def restore_appearance(monkeypatch):
    """Restore the process-wide appearance settings, which flag parsing mutates."""
    for name in ("palette", "ascii"):
        monkeypatch.setattr(appearance, name, getattr(appearance, name))


@pytest.fixture(scope="session")
def engine(isolated_home):
    """A session-wide engine with a shared cache, because starting one takes over a second."""
    with EngineClient(jobs=2) as client:
        client.start()  # Started now, so that it cannot inherit one test's environment or working directory.
        yield EngineDriver(client)


@pytest.fixture(scope="session")
def second_engine(isolated_home):
    """A session-wide engine with one worker that shares no process and no cache with `engine`."""
    with EngineClient(jobs=1, cache=False) as client:
        client.start()
        yield EngineDriver(client)


@pytest.fixture
def shared_engine(engine, monkeypatch):
    """Make in-process commands and the Python API use `engine`, because starting one per call takes seconds."""
    monkeypatch.setattr("tui.cli.flags.ParsedArguments.create_client", lambda *_: nullcontext(engine.client))
    return engine


@pytest.fixture
def run_command(shared_engine, capsys):
    """A function that runs `tenfold` in-process, asserts that it succeeds, and returns its (stdout, stderr)."""

    def run_in_process(*arguments):
        assert not tenfold.main(list(map(str, arguments)), "tenfold", standalone_mode=False)
        return capsys.readouterr()

    return run_in_process


@pytest.fixture(scope="session")
def public_data_directory():
    """The directory of public datasets, from `TENFOLD_TEST_DATA`."""
    if "TENFOLD_TEST_DATA" not in os.environ:
        pytest.skip("TENFOLD_TEST_DATA is not set to the directory of public datasets")
    return Path(os.environ["TENFOLD_TEST_DATA"])


@pytest.fixture
def write_table(tmp_path):
    """A function that writes a DataFrame, a dict of columns or a string to a file and returns its path."""
    import pandas as pd

    def write_file(table, name="table.csv"):
        path = tmp_path / name
        if isinstance(table, str):
            path.write_text(table, encoding="utf-8")
        else:
            pd.DataFrame(table).to_csv(path, index=False)
        return path

    return write_file
