"""Turns termination signals into an exception, so that `finally` blocks and context managers clean up."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def exit_on_termination_signals() -> Iterator[None]:
    """Raise `SystemExit(128 + signal number)` on the first signal. One that is ignored, as by nohup, stays ignored."""
    handled_signals = [number for number in TERMINATION_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]

    def set_handlers(handler: Callable[[int, object], None] | signal.Handlers) -> None:
        for number in handled_signals:
            signal.signal(number, handler)

    def raise_system_exit(number: int, _: object) -> None:
        set_handlers(signal.SIG_IGN)  # A second signal must not interrupt the cleanup.
        raise SystemExit(128 + number)

    set_handlers(raise_system_exit)
    try:
        yield
    finally:
        set_handlers(signal.SIG_DFL)
