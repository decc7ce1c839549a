"""Parse the command line and report a user's mistake in one line. Nothing heavy is imported before a command runs."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from . import audit, calibrate, compare, evaluate, export, inspect, predict, train

# Each module has HELP, add_arguments(parser) and run(arguments). With TAKES_SETTINGS it also gets the unknown flags.
COMMANDS = {"train": train, "predict": predict, "evaluate": evaluate, "inspect": inspect, "compare": compare}
COMMANDS |= {"audit": audit, "calibrate": calibrate, "export": export}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = _Parser("hf-structured", description="Structured prediction for Transformers.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(
                name,
                help=module.HELP,
                description=module.HELP,
                allow_abbrev=False,
                formatter_class=argparse.RawDescriptionHelpFormatter,
            )
        )
    if argv and getattr(COMMANDS.get(argv[0]), "TAKES_SETTINGS", False):
        arguments, settings = parser.parse_known_args(argv)
        arguments.settings = settings
    else:
        arguments = parser.parse_args(argv)
    try:
        COMMANDS[arguments.command].run(arguments)
    except (ValueError, OSError, FloatingPointError) as error:
        if os.environ.get("HF_STRUCTURED_TRACEBACK"):
            raise
        print(f"hf-structured: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    return 0
