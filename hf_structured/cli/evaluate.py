"""`hf-structured evaluate`."""

import argparse
from typing import Any

from ..tasks.counts import figures
from ..workflows.evaluate import evaluate
from .flags import add_options, arguments_of
from .terminal import print_json, table

HELP = "score a trained model on a file with answers"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--report", metavar="FILE.html", help="write a page that shows the errors")
    parser.add_argument("--errors", action="store_true", help="also count the errors by kind, as --report does")
    parser.add_argument("--train_file", "--train-file", help="also score seen and unseen mentions apart")
    add_options(parser, "any format that train reads", without="list")
    parser.epilog = "example:\n  hf-structured evaluate runs/ner test.conll --report errors.html"


def run(arguments: argparse.Namespace) -> None:
    report = evaluate(**arguments_of(arguments, "json"))
    if arguments.json:
        print_json(report)
        return
    if "labels" in report:
        print(score_table("label", report["labels"]), end="\n\n")
    print(table([*figures(report).items(), ("rows", report["rows"])]))
    if "errors" in report:
        print("", table([("error", "count"), *report["errors"].items()]), sep="\n")
    if "mentions" in report:
        print("", score_table("mention", report["mentions"]), sep="\n")


def score_table(heading: str, rows: dict[str, dict[str, Any]]) -> str:
    columns = ("precision", "recall", "f1", "support")
    return table([(heading, *columns), *((name, *(row[key] for key in columns)) for name, row in rows.items())])
