"""`hf-structured evaluate`."""

import argparse

from ..workflows.evaluate import evaluate
from .flags import add_options, arguments_of
from .terminal import print_json, table

HELP = "score a trained model on a file with answers"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    add_options(parser, "any format that train reads", without="list")
    parser.epilog = "example:\n  hf-structured evaluate runs/ner test.conll"


def run(arguments: argparse.Namespace) -> None:
    report = evaluate(**arguments_of(arguments, "json"))
    if arguments.json:
        print_json(report)
        return
    if labels := report.pop("labels", None):
        columns = ("precision", "recall", "f1", "support")
        print(table([("label", *columns), *((name, *(row[key] for key in columns)) for name, row in labels.items())]))
        print()
    print(table(report.items()))
