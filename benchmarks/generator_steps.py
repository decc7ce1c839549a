"""A generator's training steps under the trainer: `python -m benchmarks.generator_steps --corpora FOLDER`.

Multi30k in batches of 16 grouped by length, on one CPU thread, with each objective's preset. The learning rate is zero,
so that every objective meets the same weights and batches. The stock `Trainer` gets the same batches and precision.
"""

import argparse
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import torch
import transformers

import hf_structured as hs
from benchmarks.timing import hardware, markdown_table, megabytes, milliseconds, peak_bytes
from hf_structured.tasks import collator_for

BATCH, SAMPLE = 16, 2000
MODELS = {
    "t5-small": ("google-t5/t5-small", hs.AutoStructuredModelForSeq2SeqLM, transformers.AutoModelForSeq2SeqLM),
    "distilgpt2": ("distilbert/distilgpt2", hs.AutoStructuredModelForCausalLM, transformers.AutoModelForCausalLM),
}
PREFIX = "translate English to German: "


class Clock(transformers.TrainerCallback):
    """The CPU time from the end of one step to the end of the next, so the first step is not counted."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_, **__) -> None:
        self.ends.append(time.process_time())


def grouped_rows(folder: Path, tokenizer, count: int) -> list[dict]:
    """A batch to warm up on, and `count` from evenly spaced quantiles of the sources' lengths."""
    sides = ((folder / f"train.{language}").read_text("utf-8").splitlines()[:SAMPLE] for language in ("en", "de"))
    rows = [{"source": PREFIX + source, "target": target} for source, target in zip(*sides, strict=True)]
    rows.sort(key=lambda row: len(tokenizer(row["source"]).input_ids))
    starts = [SAMPLE // 2 - BATCH, *(SAMPLE * (2 * index + 1) // (2 * count) for index in range(count))]
    return [row for start in starts for row in rows[start : start + BATCH]]


def trainer_for(name: str, objective: str, rows: list[dict], tokenizer, settings: dict) -> transformers.Trainer:
    source, our_class, stock_class = MODELS[name]
    model = our_class.from_pretrained(source)
    if objective != "stock":
        switch = {} if objective == "mle" else {"mle_steps": 0}
        args = hs.StructuredTrainingArguments(objective=objective, **switch, **settings)
        return hs.StructuredTrainer(model, args, train_dataset=rows, processing_class=tokenizer)
    collator = collator_for(model, tokenizer)
    rows = [{key: row[key] for key in ("input_ids", "labels")} for row in map(collator.features, rows)]
    args = transformers.TrainingArguments(**settings)
    return transformers.Trainer(stock_class.from_pretrained(source), args, collator.pad, rows)


def measure(trainer: transformers.Trainer) -> tuple[float, int | None]:
    """The mean seconds of a step, and the run's peak memory."""
    clock = Clock()
    trainer.add_callback(clock)
    trainer.remove_callback(transformers.PrinterCallback)
    peak = peak_bytes(trainer.train)
    return statistics.mean(end - start for start, end in pairwise(clock.ends)), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", type=Path, required=True, help="holds multi30k/")
    parser.add_argument("--model", choices=MODELS, default="t5-small")
    parser.add_argument("--objectives", nargs="+", default=["hinge", "minimum_risk"], help="besides the likelihood")
    parser.add_argument("--batches", type=int, default=3)
    parser.add_argument("--float32", action="store_true", help="in place of bf16 autocast")
    args = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[args.model][0])
    rows = grouped_rows(args.corpora / "multi30k", tokenizer, args.batches)
    settings = {"per_device_train_batch_size": BATCH, "num_train_epochs": 1, "train_sampling_strategy": "sequential"}
    settings |= {"learning_rate": 0.0, "use_cpu": True, "bf16": not args.float32}
    settings |= {"save_strategy": "no", "disable_tqdm": True}
    results = {}
    for objective in ("stock", "mle", *args.objectives):
        with tempfile.TemporaryDirectory() as folder:
            given = settings | {"output_dir": folder}
            results[objective] = measure(trainer_for(args.model, objective, rows, tokenizer, given))
    table = [
        [objective, milliseconds(seconds), f"{seconds / results['mle'][0]:.2f}×", megabytes(peak)]
        for objective, (seconds, peak) in results.items()
    ]
    print(hardware("transformers"))
    print(markdown_table(["objective", "step", "against our likelihood", "peak memory"], table))
    print(f"{args.model}, mean of {args.batches} batches. The peak is the resident set's rise, with AdamW's state.")


if __name__ == "__main__":
    main()
