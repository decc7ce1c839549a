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
_TOLD = (ValueError, OSError, FloatingPointError, ImportError, KeyboardInterrupt)  # in one line, with no traceback


class _StoreOnce(argparse.Action):
    """Of a flag that is given twice, argparse would keep the last value without a word."""

    def __call__(self, parser: argparse.ArgumentParser, found: argparse.Namespace, value: object, *_: object) -> None:
        if vars(parser).setdefault("given", {}).setdefault(self.dest, value) != value:
            parser.error(f"--{self.dest} is given twice, and one would be lost")
        setattr(found, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = _Parser("hf-structured", description="Structured prediction for Transformers.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=module.HELP,
            description=module.HELP,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.register("action", None, _StoreOnce)
        module.add_arguments(command)
    if argv and getattr(COMMANDS.get(argv[0]), "TAKES_SETTINGS", False):
        arguments, settings = parser.parse_known_args(argv)
        arguments.settings = settings
    else:
        arguments = parser.parse_args(argv)
    try:
        COMMANDS[arguments.command].run(arguments)
    except (Exception, KeyboardInterrupt) as error:
        # safetensors and tokenizers report a full disk with exceptions of their own.
        if os.environ.get("HF_STRUCTURED_TRACEBACK") or not (isinstance(error, _TOLD) or "(os error " in str(error)):
            raise
        is_interrupt = isinstance(error, KeyboardInterrupt)
        text = " ".join(str(error).split()) or ("Interrupted." if is_interrupt else type(error).__name__)
        print(f"hf-structured: {text}", file=sys.stderr)
        return 130 if is_interrupt else 1
    return 0
