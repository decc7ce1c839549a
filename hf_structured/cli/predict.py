"""`hf-structured predict`."""

import argparse
import sys

from ..workflows.predict import output_formats, predict
from .flags import add_options, arguments_of

HELP = "label a file with a trained model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output", default=sys.stdout, help="the file, or for brat the folder, to write (default: standard output)"
    )
    parser.add_argument("--format", choices=output_formats(), help="default: by the output's ending, or jsonl")
    uncertain = "put the rows that the model is least sure of first"
    parser.add_argument("--uncertain_first", "--uncertain-first", action="store_true", help=uncertain)
    parser.add_argument("--limit", help="keep only this many rows")
    add_options(parser, "a text on each line or any format that train reads; a folder; - for standard input", "gold")
    parser.epilog = "example:\n  hf-structured predict runs/ner news.txt --output news.jsonl"


def run(arguments: argparse.Namespace) -> None:
    predict(**arguments_of(arguments))
