"""The table of commands, and the flags of those that read a file or a saved model."""

import argparse
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..formats.corpus import Record
from ..workflows.audit import audit
from ..workflows.calibrate import calibrate
from ..workflows.evaluate import evaluate
from ..workflows.export import export
from ..workflows.predict import output_formats, predict
from . import compare, terminal, train
from .flags import add_options, add_task_options, arguments_of, read_settings

_INSPECT_KEYS = """\
It takes the recipe and the flags of train. With model_name_or_path it also checks the data against that model's
tokenizer and window; no weights are loaded.

example:
  hf-structured inspect --task token-classification --train_file train.conll --validation_file dev.conll
"""


class Command(NamedTuple):
    help: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], Any]
    report: Callable[[Record, argparse.Namespace], Iterator[str]] | None = None  # the paragraphs for what `run` returns
    takes_settings: bool = False  # then it gets the unknown flags, as `settings`


def _predict_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output", default=sys.stdout, help="the file, or for brat the folder, to write (default: standard output)"
    )
    parser.add_argument("--format", choices=output_formats(), help="default: by the output's ending, or jsonl")
    uncertain = "put the rows that the model is least sure of first"
    parser.add_argument("--uncertain_first", "--uncertain-first", action="store_true", help=uncertain)
    parser.add_argument("--limit", help="keep only this many rows")
    add_options(parser, "a text on each line or any format that train reads; a folder; - for standard input", "gold")
    parser.epilog = "example:\n  hf-structured predict runs/ner news.txt --output news.jsonl"


def _evaluate_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--report", metavar="FILE.html", help="write a page that shows the errors")
    parser.add_argument("--errors", action="store_true", help="also count the errors by kind, as --report does")
    parser.add_argument("--train_file", "--train-file", help="also score seen and unseen mentions apart")
    add_options(parser, "any format that train reads")
    parser.epilog = "example:\n  hf-structured evaluate runs/ner test.conll --report errors.html"


def _inspect_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [RECIPE.yaml] [--key value ...] [--json]"
    parser.add_argument("--json", action="store_true", help="print the report as JSON, with every line number")
    parser.epilog = _INSPECT_KEYS


def _audit_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", default=sys.stdout, help="the JSON Lines file to write (default: standard output)")
    parser.add_argument("--folds", help="train this many models, and judge each row by the one that did not see it")
    parser.add_argument("--recipe", help="the settings of those trainings (default: the model's); flags of train win")
    add_options(parser, "any format that train reads", spans_only=True)
    parser.epilog = "example:\n  hf-structured audit runs/ner train.conll --folds 5 --output suspects.jsonl"


def _calibrate_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", required=True, metavar="FOLDER", help="where the calibrated model goes")
    parser.add_argument("--precision", help="choose the threshold with the best recall at this precision, such as 0.9")
    parser.add_argument("--recall", help="or with the best precision at this recall")
    parser.add_argument("--beta", help="or with the best F-beta: 1 for F1, 2 to favour recall")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    add_options(parser, "annotated rows that the model did not train on", spans_only=True)
    parser.epilog = "example:\n  hf-structured calibrate runs/ner dev.conll --output runs/ner-95 --recall 0.95"


def _export_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL FOLDER [options]"
    parser.add_argument("model", metavar="MODEL", help="a folder or a Hub name")
    parser.add_argument("folder", metavar="FOLDER", help="a new or empty folder, or an earlier export")
    parser.add_argument("--int8", action="store_true", help="quantize the encoder: smaller and faster")
    parser.add_argument("--validation_file", "--validation-file", help="score the model and the export on this file")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    add_task_options(parser)
    parser.epilog = "example:\n  hf-structured export runs/ner served --int8 --validation_file dev.conll"


def _inspect(arguments: argparse.Namespace) -> Record:
    settings = read_settings(arguments.settings)
    from ..workflows.inspect import inspect

    return inspect(**settings)


def _audit(arguments: argparse.Namespace) -> None:
    if arguments.settings and not arguments.settings[0].startswith("--"):
        raise ValueError(f"Expected --key before {arguments.settings[0]!r}. MODEL and FILE come first.")
    audit(**arguments_of(arguments), **read_settings(arguments.settings))


def _calling(workflow: Callable[..., object]) -> Callable[[argparse.Namespace], object]:
    return lambda arguments: workflow(**arguments_of(arguments))


COMMANDS = {
    "train": Command(train.HELP, train.add_arguments, train.run, takes_settings=train.TAKES_SETTINGS),
    "predict": Command("label a file with a trained model", _predict_flags, _calling(predict)),
    "evaluate": Command(
        "score a trained model on a file with answers", _evaluate_flags, _calling(evaluate), terminal.evaluate_report
    ),
    "inspect": Command(
        "check a recipe's data before training", _inspect_flags, _inspect, terminal.inspect_report, takes_settings=True
    ),
    "compare": Command(compare.HELP, compare.add_arguments, compare.run, takes_settings=compare.TAKES_SETTINGS),
    "audit": Command("list a file's likely label errors, worst first", _audit_flags, _audit, takes_settings=True),
    "calibrate": Command(
        "fit a model's scores to a dev file, and choose a threshold",
        _calibrate_flags,
        _calling(calibrate),
        terminal.calibrate_report,
    ),
    "export": Command(
        "write a trained model as ONNX, to serve it without PyTorch",
        _export_flags,
        _calling(export),
        terminal.export_report,
    ),
}
