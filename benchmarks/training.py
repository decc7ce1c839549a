"""Training time beside the stock Trainer: `python -m benchmarks.training --corpora FOLDER [--curve FILE.png]`.

"Stock" follows the defaults of Transformers' example scripts: batches of 8, dynamic padding, float32. "Hand-tuned" adds
bf16, grouping by length and eager attention, which is the fastest on a CPU. "Ours" has the defaults of `train`.
Each run has a fresh process with one thread. Results are kept in a file, so a stopped benchmark goes on.
"""

import argparse
import gc
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

import hf_structured as hs
from benchmarks.timing import hardware, markdown_table, megabytes, status_bytes
from hf_structured.training.plan.defaults import with_defaults

MODELS = {  # and the rows that each trains on
    "BERT-tiny": ("google/bert_uncased_L-2_H-128_A-2", 3000),
    "DistilBERT": ("distilbert/distilbert-base-cased", 224),
    "XLM-R": ("FacebookAI/xlm-roberta-base", 160),
    "t5-small": ("google-t5/t5-small", 192),
}
PREFIX, STOCK_BATCH = "translate English to German: ", 8
STOCK, TUNED, OURS = "stock", "hand-tuned", "ours"
QUIET = {"save_strategy": "no", "logging_strategy": "no", "report_to": "none", "disable_tqdm": True, "use_cpu": True}
METHOD = """Taggers train on NCBI-disease, and t5-small on Multi30k, with the likelihood. Nothing is evaluated or saved.
Each process first imports, loads its model and takes one step on 8 rows; none of that is timed. "Whole" is then
tokenizing, building the trainer and train(), with our checks of the data and the model. "Steps" is the loop alone.
A ratio gives the whole, and in brackets the steps. Hand-tuned is compared at the same batch size, and the peak is
the whole process's resident set."""


class Run(NamedTuple):
    model: str
    contestant: str
    bf16: bool
    own_batch: bool  # the batch size, learning rate and schedule that `train` chooses, and not the stock ones
    rows: int | None
    epochs: int
    is_scored: bool = False


CONTESTANTS = [  # whether in bf16, and whether with our batch
    (STOCK, False, False),
    *((name, True, own) for own in (False, True) for name in (TUNED, OURS)),
    (OURS, False, True),
]


class Clock(transformers.TrainerCallback):
    """The seconds of the training loop, without those of `score`, which is called after each epoch."""

    def __init__(self, score=None) -> None:
        self.score, self.curve = score, []
        self.seconds = self.unclocked = 0.0

    def on_epoch_begin(self, *_, **__) -> None:
        self.began = time.perf_counter()

    def on_epoch_end(self, *_, **__) -> None:
        self.seconds += time.perf_counter() - self.began
        if self.score:
            began = time.perf_counter()
            self.curve.append((self.seconds, self.score()))
            self.unclocked += time.perf_counter() - began


def tokenized(rows, tokenizer, labels):
    """As a stock model needs them: a word's tag goes on its first piece."""
    if labels is None:
        return [dict(tokenizer(PREFIX + row["source"], text_target=row["references"][0])) for row in rows]
    encoded, features = tokenizer([row["tokens"] for row in rows], is_split_into_words=True, truncation=True), []
    for index, row in enumerate(rows):
        words = encoded.word_ids(index)
        firsts = [None if word == before else word for before, word in zip([None, *words], words, strict=False)]
        tags = [-100 if word is None else labels.index(row["tags"][word]) for word in firsts]
        features.append({key: values[index] for key, values in encoded.items()} | {"labels": tags})
    return features


def load_model(run: Run, labels):
    name = MODELS[run.model][0]
    if run.contestant == OURS and labels:
        return hs.AutoStructuredModelForTokenClassification.from_pretrained(name, id2label=labels)
    if run.contestant == OURS:
        return hs.AutoStructuredModelForSeq2SeqLM.from_pretrained(name, source_prefix=PREFIX)
    options = {"attn_implementation": "eager"} if run.contestant == TUNED else {}
    if labels:
        return transformers.AutoModelForTokenClassification.from_pretrained(name, num_labels=len(labels), **options)
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(name, **options)


def build(run: Run, model, tokenizer, rows, labels, folder: str):
    settings = {**QUIET, "output_dir": folder, "num_train_epochs": run.epochs}
    if run.own_batch:
        settings = with_defaults(settings, model.config, len(rows), has_lora=False)
    if run.contestant == OURS:
        args = hs.StructuredTrainingArguments(**settings, bf16=None if run.bf16 else False)
        return hs.StructuredTrainer(model, args, train_dataset=rows, processing_class=tokenizer)
    if run.contestant == TUNED:
        settings |= {"bf16": True, "train_sampling_strategy": "group_by_length"}
        settings.pop("lr_scheduler_type", None)  # ours takes a fraction that the stock trainer cannot read
        settings.pop("lr_scheduler_kwargs", None)
    kind = transformers.DataCollatorForTokenClassification if labels else transformers.DataCollatorForSeq2Seq
    args = transformers.TrainingArguments(**settings)
    return transformers.Trainer(model, args, kind(tokenizer), tokenized(rows, tokenizer, labels))


def f1(trainer, tokenizer, rows, labels) -> float:
    """Of entities, by the conlleval rule."""
    from seqeval.metrics import f1_score

    if type(trainer) is not transformers.Trainer:
        return trainer.evaluate(rows)["eval_f1"]
    output = trainer.predict(tokenized(rows, tokenizer, labels))
    pairs = zip(output.predictions.argmax(-1), output.label_ids, strict=True)
    predicted = [[labels[tag] for tag in tags[gold != -100]] for tags, gold in pairs]
    return f1_score([[labels[tag] for tag in gold[gold != -100]] for gold in output.label_ids], predicted)


def measure(run: Run, corpora: Path) -> dict:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    transformers.set_seed(0)
    if run.model == "t5-small":
        data, labels = hs.load_pairs(corpora / "multi30k" / "train.en", corpora / "multi30k" / "train.de"), None
    else:
        data = hs.load_tagged(corpora / "ncbi_disease" / "train.tsv")
        labels = ["O", "B-Disease", "I-Disease"]
    rows = list(data.select(random.Random(0).sample(range(len(data)), min(run.rows or len(data), len(data)))))
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(MODELS[run.model][0]), load_model(run, labels)
    with tempfile.TemporaryDirectory() as folder:
        build(run._replace(epochs=1), model, tokenizer, rows[:STOCK_BATCH], labels, folder).train()
        gc.collect()  # that trainer's optimizer
        dev = list(hs.load_tagged(corpora / "ncbi_disease" / "devel.tsv")) if run.is_scored else None
        began = time.perf_counter()
        trainer = build(run, model, tokenizer, rows, labels, folder)
        trainer.add_callback(clock := Clock(dev and (lambda: f1(trainer, tokenizer, dev, labels))))
        trainer.train()
        whole = time.perf_counter() - began - clock.unclocked
    curve = [(seconds + whole - clock.seconds, score) for seconds, score in clock.curve]
    bf16 = trainer.speedups.bf16 if run.contestant == OURS else trainer.args.bf16
    result = {"whole": whole, "steps": clock.seconds, "peak": status_bytes("VmHWM"), "curve": curve}
    settings = {"batch": trainer.args.train_batch_size, "rate": trainer.args.learning_rate}
    return result | settings | {"precision": "bf16" if bf16 else "float32"}


def result_of(run: Run, args: argparse.Namespace) -> dict:
    kept, key = json.loads(args.results.read_text()) if args.results.exists() else {}, json.dumps(run)
    if key not in kept:
        print("Running", key, file=sys.stderr, flush=True)
        command = [sys.executable, "-m", "benchmarks.training", "--corpora", args.corpora, "--run", key]
        threads = {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
        printed = subprocess.run(command, env=os.environ | threads, stdout=subprocess.PIPE, text=True, check=True)
        kept[key] = json.loads(printed.stdout.splitlines()[-1])
        args.results.write_text(json.dumps(kept, indent=1))
    return kept[key]


def ratio(other: dict, result: dict) -> str:
    return f"{other['whole'] / result['whole']:.2f}× ({other['steps'] / result['steps']:.2f}×)"


def print_table(args: argparse.Namespace) -> None:
    table = []
    for model in args.models:
        rows = args.rows or MODELS[model][1]
        results = {who: result_of(Run(model, *who, rows, args.epochs or 1), args) for who in CONTESTANTS}
        for (name, _, own_batch), result in results.items():
            line = [model, rows, name, result["precision"], result["batch"]]
            line += [f"{result['whole']:.1f} s", f"{result['steps']:.1f} s", ratio(results[CONTESTANTS[0]], result)]
            line += [ratio(results[TUNED, True, own_batch], result) if name == OURS else "–"]
            table.append([*line, megabytes(result["peak"])])
    header = ["model", "rows", "training", "precision", "batch", "whole", "steps", "over stock", "over hand-tuned"]
    print(markdown_table([*header, "peak"], table), METHOD, sep="\n\n")


def draw_curve(args: argparse.Namespace) -> None:
    from matplotlib.figure import Figure

    figure, table, epochs = Figure(figsize=(6.4, 4), layout="constrained"), [], args.epochs or 6
    axes = figure.subplots()
    for name in (STOCK, TUNED, OURS):
        result = result_of(Run("BERT-tiny", name, name != STOCK, name != STOCK, args.rows, epochs, True), args)
        seconds, scores = zip(*((seconds, 100 * score) for seconds, score in result["curve"]), strict=True)
        settings = [result["precision"], result["batch"], f"{result['rate']:g}"]
        axes.plot(seconds, scores, marker="o", label="{}: {}, batch {}, learning rate {}".format(name, *settings))
        table.append([name, *settings, f"{result['whole']:.1f} s", f"{scores[-1]:.1f}"])
    axes.set(xlabel="training time on one CPU thread (s)", ylabel="dev F1", xlim=(0, None))
    axes.set_title(f"BERT-tiny on NCBI-disease, after each of {epochs} epochs")
    axes.legend(loc="lower right")
    figure.savefig(args.curve, dpi=150)
    print(markdown_table(["training", "precision", "batch", "learning rate", "whole", "dev F1"], table))
    print(
        "\nOne seed. Evaluation is not timed. Hand-tuned has our batch size and learning rate, and a linear schedule."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", type=Path, required=True, help="holds ncbi_disease/ and multi30k/")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rows", type=int, help="default: a number for each model; for the curve, all")
    parser.add_argument("--epochs", type=int, help="default: 1; for the curve, 6")
    parser.add_argument("--curve", type=Path, help="in place of the table, draw F1 against training time here")
    parser.add_argument("--results", type=Path, default=Path("training_times.json"), help="delete it to start afresh")
    parser.add_argument("--run", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.run:
        print(json.dumps(measure(Run(*json.loads(args.run)), args.corpora)))
        return
    torch.set_num_threads(1)
    print(hardware("transformers"), end="\n\n")
    (draw_curve if args.curve else print_table)(args)


if __name__ == "__main__":
    main()
