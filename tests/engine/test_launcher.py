import psutil

from engine.launcher import acquire_engine, prestart_engine


def test_prestarted_engine_is_acquired_once_or_else_stopped(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(temp_root := tmp_path_factory.mktemp("t")))
    initial_children = set(psutil.Process().children())
    with prestart_engine():
        (child,) = set(psutil.Process().children()) - initial_children
    assert not child.is_running()

    with prestart_engine():
        (child,) = set(psutil.Process().children()) - initial_children
        process = acquire_engine()
    assert set(psutil.Process().children()) - initial_children == {child}
    process.stop(timeout_seconds=0)
    process.reply_pipe.close()
    assert not child.is_running()
    assert not list(temp_root.iterdir())
