"""`hf-structured compare`."""

import argparse

from .flags import read_settings

HELP = "set objectives beside continued MLE, from one warm-up and at equal steps"
TAKES_SETTINGS = True
KEYS = """\
It takes the recipe and the keys of `train`. These stand under `compare:` in the recipe, or as flags:

  --compare.branches    objectives by name, as in hinge,raml; also mle_no_dropout and, for taggers, softmax and
                        softmax_constrained. In a recipe, any name with keys of its own. mle is always run
  --compare.seeds       default: 1,2,3
  --compare.split       validation (default) or test
  --compare.metric      f1, accuracy, bleu or exact_match
  --compare.baseline    the branch that the others are set against; default: mle
  --compare.keep        branches whose models and cards are saved, under output_dir/models

It writes comparison.md, comparison.json and comparison.png to output_dir. Run it again to resume, or to add branches.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [RECIPE.yaml] [--key value ...]"
    parser.epilog = KEYS


def run(arguments: argparse.Namespace) -> None:
    settings = read_settings(arguments.settings)
    from ..workflows.compare import compare

    figures = compare(**settings)
    print(figures["table"])
    for branch in figures["branches"].values():
        for folder in branch["models"]:
            print(f"Kept: {folder}")
