"""`hf-structured calibrate`."""

import argparse
from collections.abc import Iterator
from functools import partial

from ..formats.corpus import Record
from ..workflows.calibrate import calibrate
from .flags import add_options, arguments_of
from .terminal import print_report, table

HELP = "fit a model's scores to a dev file, and choose a threshold"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", required=True, metavar="FOLDER", help="where the calibrated model goes")
    parser.add_argument("--precision", help="choose the threshold with the best recall at this precision, such as 0.9")
    parser.add_argument("--recall", help="or with the best precision at this recall")
    parser.add_argument("--beta", help="or with the best F-beta: 1 for F1, 2 to favour recall")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    add_options(parser, "annotated rows that the model did not train on", spans_only=True)
    parser.epilog = "example:\n  hf-structured calibrate runs/ner dev.conll --output runs/ner-95 --recall 0.95"


def run(arguments: argparse.Namespace) -> None:
    print_report(calibrate(**arguments_of(arguments)), arguments.json, partial(_paragraphs, folder=arguments.output))


def _paragraphs(results: Record, folder: str) -> Iterator[str]:
    rows = [(name, value, results["after"][name]) for name, value in results["before"].items()]
    yield table([("", "before", "after"), *rows, ("threshold", None, results["threshold"])])
    yield f"The model is in {folder}. These figures are of the file that it was fitted to."
