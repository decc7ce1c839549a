"""Test scores under `auto`, and under the likelihood for as long. A stopped run of it goes on.

    python -m benchmarks.auto CORPORA --model distilbert/distilbert-base-cased [--cases snips] [flags of train]

"Stock" is Transformers' own tagger and Trainer with the example script's settings, in float32. Each run's folder
keeps its model and its card.
"""

import argparse
import json
import shutil
import time
from pathlib import Path
from statistics import fmean, stdev

import torch
import transformers

from benchmarks.timing import markdown_table
from benchmarks.training import QUIET, f1, tokenized
from hf_structured.cli.commands import read_settings
from hf_structured.training.devices import has_bf16
from hf_structured.training.plan.defaults import with_defaults
from hf_structured.workflows.recipes.recipe import Recipe
from hf_structured.workflows.recipes.settings import with_recipe
from hf_structured.workflows.train import PREFIXES, Training

RECIPES = Path(__file__).parents[1] / "recipes"
INTENTS = {
    "train_target_file": "train/label",
    "validation_target_file": "valid/label",
    "test_target_file": "test/label",
}
ADVERSARIAL = {"mle_steps": 0.2, "adversarial_step": 0.1}
CASES = {  # the recipe, its corpus's folder, and what differs from it
    "ncbi_disease": ("ncbi_disease", "ncbi_disease", {}),
    "wnut17": ("wnut17", "wnut17", {}),
    "snips": ("snips", "snips", {}),
    "gum_outer": ("gum_entities", "gum/entities", {"task": "token-classification", "overlaps": "longest"}),
    "danish_ner": ("danish_ner", "uner_da_ddt", {}),
    "gum_entities": ("gum_entities", "gum/entities", {}),
    "top_english": ("top_english", "top_english", {}),
    # A classifier's `auto` is the likelihood, so here it stands for the step that the other heads take.
    "snips_intents": ("snips", "snips", {"task": "text-classification", **INTENTS, **ADVERSARIAL}),
}
LEFT_TO_DEFAULTS = ("learning_rate", "per_device_train_batch_size", "num_train_epochs", "compare")
COST_OF_AUTO = 1.3  # in epochs of the likelihood
SYSTEMS = {
    # As `auto`, it ends on its best evaluation, and a tagger chooses its entity bias.
    "likelihood": {"adversarial_step": 0, "mle_weight": 1, "eval_strategy": "steps", "eval_steps": 0.2},
    "auto": {},
}


def settings_of(args: argparse.Namespace, case: str) -> dict:
    recipe, corpus, own = CASES[case]
    settings = with_recipe(RECIPES / f"{recipe}.yaml", own)
    unset = [*LEFT_TO_DEFAULTS, *(("structure", "max_width") if settings["task"] == "token-classification" else ())]
    settings = {key: value for key, value in settings.items() if key not in unset}
    settings |= {"model_name_or_path": args.model, "data_dir": args.corpora / corpus, "max_train_samples": args.rows}
    settings["bf16"] = has_bf16(torch.device("cpu"))  # given outright, it covers evaluation too
    return settings | {"objective": "auto", "use_cpu": True, "disable_tqdm": True}


def ours(settings: dict, system: str) -> dict[str, float]:
    config = transformers.AutoConfig.from_pretrained(settings["model_name_or_path"])
    chosen = with_defaults(settings, config, int(settings["max_train_samples"]), has_lora=False)
    epochs = float(chosen["num_train_epochs"]) * (1 if system == "auto" else COST_OF_AUTO)
    began = time.process_time()
    training = Training(settings | SYSTEMS[system] | {"num_train_epochs": epochs})
    scores, trainer = training.run(), training.trainer
    result = {"seconds": time.process_time() - began}
    result["bias"] = trainer.head.options["training"].pop("entity_bias", 0)
    metric = trainer.args.metric_for_best_model
    for split, prefix in PREFIXES.items():
        result[split] = result[f"{split}, no bias"] = 100 * scores[f"{prefix}_{metric}"]
        if result["bias"]:
            result[f"{split}, no bias"] = 100 * trainer.evaluate(training.splits[split].rows)[f"eval_{metric}"]
    return result


def stock(settings: dict) -> dict[str, float]:
    name, splits = settings["model_name_or_path"], Recipe.from_settings(settings).load_splits()
    labels = sorted({tag for corpus in splits.values() for row in corpus.rows for tag in row["tags"]})
    began = time.process_time()
    transformers.set_seed(settings["seed"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    trainer = transformers.Trainer(
        transformers.AutoModelForTokenClassification.from_pretrained(name, num_labels=len(labels)),
        transformers.TrainingArguments(settings["output_dir"], seed=settings["seed"], **QUIET),
        transformers.DataCollatorForTokenClassification(tokenizer),
        tokenized(splits["train"].rows, tokenizer, labels),
    )
    trainer.train()
    result = {split: 100 * f1(trainer, tokenizer, splits[split].rows, labels) for split in PREFIXES}
    return result | {"seconds": time.process_time() - began}


def result_of(args: argparse.Namespace, flags: list[str], case: str, system: str, seed: int) -> dict[str, float]:
    folder = args.output_dir / f"{Path(args.model).name}-{args.rows}-{case}-{system}-{seed}"
    file = folder / "scores.json"
    if not file.exists():
        settings = settings_of(args, case) | {"output_dir": folder, "seed": seed} | read_settings(flags)
        file.write_text(json.dumps(stock(settings) if system == "stock" else ours(settings, system)))
        for checkpoint in folder.glob("checkpoint-*"):
            shutil.rmtree(checkpoint)
    return json.loads(file.read_text())


def cell(values: list[float]) -> str:
    return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES)[:4])
    parser.add_argument("--systems", nargs="+", choices=["stock", *SYSTEMS], default=list(SYSTEMS))
    parser.add_argument("--split", choices=PREFIXES, default="test", help="the one to print")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/auto"), help="other flags need another")
    args, flags = parser.parse_known_args()

    table = []
    for system in args.systems:
        runs = [[result_of(args, flags, case, system, seed) for seed in args.seeds] for case in args.cases]
        every = [run for some in runs for run in some]
        for variant in ("", ", no bias") if any(run.get("bias") for run in every) else ("",):
            key = args.split + variant
            means = fmean(run[key] for run in every), fmean(run["seconds"] for run in every)
            cells = [cell([run[key] for run in some]) for some in runs]
            table.append([system + variant, *cells, f"{means[0]:.1f}", f"{means[1]:.0f}"])
    print(markdown_table([args.split, *args.cases, "mean", "CPU seconds"], table))


if __name__ == "__main__":
    main()
