"""`hf-structured inspect`."""

import argparse
from collections.abc import Iterator

from ..formats.corpus import Record
from ..messages import first_few
from .flags import read_settings
from .terminal import print_report, table

HELP = "check a recipe's data before training"
TAKES_SETTINGS = True
KEYS = """\
It takes the recipe and the flags of train. With model_name_or_path it also checks the data against that model's
tokenizer and window; no weights are loaded.

example:
  hf-structured inspect --task token-classification --train_file train.conll --validation_file dev.conll
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [RECIPE.yaml] [--key value ...] [--json]"
    parser.add_argument("--json", action="store_true", help="print the report as JSON, with every line number")
    parser.epilog = KEYS


def _warnings(split: Record) -> Iterator[str]:
    yield from (warning["text"] for warning in split.get("reader_warnings", ()))
    if missing := split.get("labels_missing_from_train"):
        yield f"labels missing from train: {first_few(missing)}"
    for key, finding in split.items():
        if key != "labels" and isinstance(finding, dict) and finding["count"]:
            examples = f"; such as {first_few([*map(repr, finding['examples'])])}" if finding.get("examples") else ""
            yield f"{finding['text']}: {finding['count']:,} (line {first_few(finding['lines'], 5)}{examples})"


def _paragraphs(report: Record) -> Iterator[str]:
    splits = report["splits"]
    figures = [key for key, value in next(iter(splits.values())).items() if isinstance(value, int | str)]
    yield table([("", *splits), *((key.replace("_", " "), *(s[key] for s in splits.values())) for key in figures)])
    counts = [split.get("labels", {}) for split in splits.values()]
    if labels := sorted(set().union(*counts)):
        yield table([("label", *splits), *((label, *(c.get(label, 0) for c in counts)) for label in labels)])
    warnings = [f"{name}: {warning}" for name, split in splits.items() for warning in _warnings(split)]
    yield "\n".join(warnings or ["No warnings."])
    if report["model"] is None:
        yield "Set model_name_or_path to check the data against its tokenizer and window too."


def run(arguments: argparse.Namespace) -> None:
    settings = read_settings(arguments.settings)
    from ..workflows.inspect import inspect

    print_report(inspect(**settings), arguments.json, _paragraphs)
