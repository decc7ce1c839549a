"""`hf-structured train`."""

import argparse

from ..tasks import TASKS
from .flags import read_settings

HELP = "train a model from a YAML recipe or from flags"
TAKES_SETTINGS = True
KEYS = """\
Every key can stand in the recipe or follow it as --key value; flags win.

  task                  {tasks}
  model_name_or_path    a Hub name or a folder
  output_dir            where the model, trainer_state.json and all_results.json go
  overwrite_output_dir  start afresh; otherwise an unfinished run there resumes, and a finished one is kept
  train_file, validation_file, test_file
                        each with a *_target_file for aligned files; or dataset_name
  objective             mle, perceptron, hinge, raml, softmax_margin, minimum_risk, ...
  objective_kwargs      as in --objective_kwargs.cost bleu, or '{search: {name: beam, k: 8}}'
  mle_steps             steps before the switch, or a fraction of the run
  scheme, source_prefix, tag_column, encoding, ...
                        the model's and the reader's options
  lora, card            as in --lora.r 8 and --card.license mit
  learning_rate, max_steps, push_to_hub, ...
                        every Transformers training argument

example:
  hf-structured train --task token-classification --model_name_or_path google-bert/bert-base-cased \\
      --train_file train.conll --validation_file dev.conll --objective hinge --output_dir runs/ner
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [RECIPE.yaml] [--key value ...]"
    parser.epilog = KEYS.replace("{tasks}", ", ".join(TASKS))


def run(arguments: argparse.Namespace) -> None:
    settings = read_settings(arguments.settings)
    from ..workflows.train import train

    for name, value in train(**settings).items():
        if name.startswith(("eval_", "test_")) and not name.endswith(("_runtime", "_second", "_time")):
            print(f"{name:20} {value:.4f}")
