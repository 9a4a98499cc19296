"""The `certified-logei` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import importlib
import os
import re
import sys
import traceback
from collections.abc import Sequence

COMMANDS = {
    "certify": "prove the kernels' error bounds",
    "table": "print plain EI beside log EI, its enclosure and its derivative",
    "score": "score the predictions in a file, or pick the best",
    "audit": "hunt for errors in an implementation, ours or another",
}
HOLDS, FAILED, COULD_NOT_RUN, INTERRUPTED = 0, 1, 2, 130


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version  # slow to import, so only when asked

        print(parser.prog, version("certified-logei"))
        parser.exit()


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="certified-logei",
        description="Fast log Expected Improvement with proved error bounds.",
        epilog="Exit status: 0 all holds, 1 a proof or an audit failed, 2 could not run.",
    )
    parser.add_argument(
        "--version",
        action=_PrintVersion,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the version and exit",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        # argparse takes -1e6 and -inf for options otherwise.
        command._negative_number_matcher = re.compile(r"^-(\.?\d|inf)", re.IGNORECASE)
        if name == chosen:  # each command imports only what it needs
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        parser = _parser(argv[0] if argv else None)
        if not argv:
            parser.exit(COULD_NOT_RUN, parser.format_help())
        arguments = parser.parse_args(argv)
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader left; keep Python from reporting it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return COULD_NOT_RUN
    except (ValueError, OSError, ImportError) as error:
        print(f"certified-logei: {error}", file=sys.stderr)
        return COULD_NOT_RUN
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:  # a crash must not read as a verdict
        traceback.print_exc()
        return COULD_NOT_RUN
    return status
