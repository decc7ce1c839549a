"""`hf-structured audit`."""

import argparse
import sys

from ..workflows.audit import audit
from .flags import add_options, arguments_of, read_settings

HELP = "list a file's likely label errors, worst first"
TAKES_SETTINGS = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", default=sys.stdout, help="the JSON Lines file to write (default: standard output)")
    parser.add_argument("--folds", help="train this many models, and judge each row by the one that did not see it")
    parser.add_argument("--recipe", help="the settings of those trainings (default: the model's); flags of train win")
    add_options(parser, "any format that train reads", spans_only=True)
    parser.epilog = "example:\n  hf-structured audit runs/ner train.conll --folds 5 --output suspects.jsonl"


def run(arguments: argparse.Namespace) -> None:
    if arguments.settings and not arguments.settings[0].startswith("--"):
        raise ValueError(f"Expected --key before {arguments.settings[0]!r}. MODEL and FILE come first.")
    audit(**arguments_of(arguments), **read_settings(arguments.settings))
