"""`hf-structured evaluate`."""

import argparse
from collections.abc import Iterator

from ..tasks.counts import Scores, figures
from ..workflows.evaluate import evaluate
from .flags import add_options, arguments_of
from .terminal import print_report, score_table, table

HELP = "score a trained model on a file with answers"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--report", metavar="FILE.html", help="write a page that shows the errors")
    parser.add_argument("--errors", action="store_true", help="also count the errors by kind, as --report does")
    parser.add_argument("--train_file", "--train-file", help="also score seen and unseen mentions apart")
    add_options(parser, "any format that train reads")
    parser.epilog = "example:\n  hf-structured evaluate runs/ner test.conll --report errors.html"


def run(arguments: argparse.Namespace) -> None:
    print_report(evaluate(**arguments_of(arguments)), arguments.json, _paragraphs)


def _paragraphs(scores: Scores) -> Iterator[str]:
    if "labels" in scores:
        yield score_table("label", scores["labels"])
    yield table([*figures(scores).items(), ("rows", scores["rows"])])
    if "errors" in scores:
        yield table([("error", "count"), *scores["errors"].items()])
    if "mentions" in scores:
        yield score_table("mention", scores["mentions"])
