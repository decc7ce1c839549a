"""`hf-structured train`."""

import argparse
import shlex

from ..tasks import TASKS
from .flags import read_settings
from .terminal import score_table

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
  validation_split      hold out this share or number of the training rows, in place of a file
  early_stopping_patience
                        stop after this many evaluations past the switch bring no better score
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
    from ..workflows.train import PREFIXES, Training

    training = Training(settings)
    if not (results := training.run()):  # not the first rank
        return
    for split, prefix in PREFIXES.items():
        if labels := training.trainer.evaluation.label_scores.get(prefix):
            print(f"\n{score_table(split, labels)}")
    scores = [name for name in results if name.startswith(("eval_", "test_"))]
    scores = [name for name in scores if not name.endswith(("_runtime", "_second", "_time"))]
    if scores:
        print("", *(f"{name:20} {results[name]:.4f}" for name in scores), sep="\n")

    folder, repo = training.trainer.args.output_dir, training.trainer.hub_model_id
    recipe, sources = training.recipe, training.recipe.sources
    commands = [["predict", folder, "YOUR_TEXTS.txt"]]
    is_plain = not (sources.data_dir or sources.validation_target_file or recipe.reader_options)
    if isinstance(sources.validation_file, str) and is_plain:  # or it needs further flags
        commands.insert(0, ["evaluate", folder, sources.validation_file, "--report", "errors.html"])
    lines = [f"  hf-structured {shlex.join(command)}" for command in commands]
    print("\n".join([f"\nThe model is in {folder}{f', and on the Hub as {repo}' if repo else ''}. Next:", *lines]))
