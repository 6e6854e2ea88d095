"""Entry point of the `tenfold` command: runs the CLI and maps exceptions to exit codes."""

import errno
import sys
from contextlib import nullcontext

lazy import click

from engine.launcher import prestart_engine
from engine.schema.exceptions import InternalError, UsageError, validate_utf8
from engine.system.signals import exit_on_termination_signals
lazy from engine.system.crash_log import log_crash
lazy from tui.cli import output
lazy from tui.cli.commands import tenfold
lazy from tui.render.sanitize import sanitize_text

_ENGINE_COMMANDS = {"run", "train", "predict", "report"}  # Their engine starts while the lazy imports load.


@exit_on_termination_signals()
def main() -> None:
    """Run the CLI. Exit with 2 for a usage error, 1 for an internal error and 128 plus a signal's number."""
    try:
        for argument in sys.argv[1:]:
            validate_utf8(argument)
        with prestart_engine() if _ENGINE_COMMANDS.intersection(sys.argv[1:2]) else nullcontext():
            exit_code = tenfold.main(prog_name="tenfold", standalone_mode=False)
        sys.stdout.flush()
    except UsageError as usage_error:
        exit_code = _report_error(str(usage_error), 2)
    except click.exceptions.NoArgsIsHelpError as help_request:
        help_request.show()
        exit_code = 2
    except click.ClickException as error:
        exit_code = _report_error(f"{error.format_message()} See --help.", 2)
    except click.Abort, KeyboardInterrupt:
        exit_code = 130
    except InternalError as internal_error:
        exit_code = _report_error(str(internal_error), 1)
    except BrokenPipeError:  # The consumer, such as `head`, closed the pipe.
        output.discard_stream(sys.stdout)
        exit_code = 0
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            output.discard_stream(sys.stdout)
            exit_code = _report_error(f"The output could not be written: {error.strerror}. Free some space.", 2)
        else:
            exit_code = _report_error(log_crash(error), 1)
    sys.exit(exit_code)


def _report_error(message: str, exit_code: int) -> int:
    output.print_diagnostic(f"tenfold: {sanitize_text(message)}")
    return exit_code


if __name__ == "__main__":
    main()
