"""`hf-structured export`."""

import argparse
from collections.abc import Iterator
from functools import partial

from ..formats.corpus import Record
from ..tasks.counts import figures
from ..workflows.export import export
from .flags import add_task_options, arguments_of
from .terminal import print_report, table

HELP = "write a trained model as ONNX, to serve it without PyTorch"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL FOLDER [options]"
    parser.add_argument("model", metavar="MODEL", help="a folder or a Hub name")
    parser.add_argument("folder", metavar="FOLDER", help="a new or empty folder, or an earlier export")
    parser.add_argument("--int8", action="store_true", help="quantize the encoder: smaller and faster")
    parser.add_argument("--validation_file", "--validation-file", help="score the model and the export on this file")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    add_task_options(parser)
    parser.epilog = "example:\n  hf-structured export runs/ner served --int8 --validation_file dev.conll"


def run(arguments: argparse.Namespace) -> None:
    print_report(export(**arguments_of(arguments)), arguments.json, partial(_paragraphs, arguments=arguments))


def _paragraphs(report: Record, arguments: argparse.Namespace) -> Iterator[str]:
    precision = "int8" if arguments.int8 else "float32"
    yield (
        f"Wrote {arguments.folder} ({precision}, {report['bytes'] / 1e6:,.1f} MB).\n"
        f"Checked: in float32, its scores are within {report['difference']:.1e} of PyTorch's, and its answers agree."
    )
    if "export" in report:
        names = figures(report["model"])
        yield table([("", *names), ("PyTorch", *names.values()), (precision, *map(report["export"].get, names))])
    elif arguments.int8:
        yield "int8 can change some answers. To see how many, add --validation_file."
