"""Seconds for every command and pipeline of every task, on a small file and on a large one.

    python -m benchmarks.commands [--rows 100 5000] [--tasks token-classification ...] [--commands predict ...]

The encoders are BERT-tiny and the generators have one layer. Each is trained for a moment on synthetic rows, since an
untrained model finds spans everywhere and never ends a text. The figures are CPU seconds on one thread; they include
reading the file and loading the model, but not the imports.
"""

import argparse
import contextlib
import json
import logging
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import torch

import hf_structured as hs
from benchmarks.timing import hardware, markdown_table
from hf_structured.demo.samples import tagged_sentences
from hf_structured.formats.schemes import read_spans
from hf_structured.tasks import TASKS
from tests import tiny

ENCODER = "google/bert_uncased_L-2_H-128_A-2"
TRAINING = {"max_steps": 100, "per_device_train_batch_size": 16, "learning_rate": 2e-3, "objective": "mle"}


def tagged_rows(count, seed):
    sentences = tagged_sentences(count, held_out=bool(seed)).strip().split("\n\n")
    columns = (zip(*(line.split("\t") for line in sentence.splitlines()), strict=True) for sentence in sentences)
    return [{"tokens": tokens, "tags": tags} for tokens, tags in columns]


def span_rows(count, seed):
    return [
        {"tokens": row["tokens"], "spans": [span._asdict() for span in read_spans(row["tags"], "IOB2")]}
        for row in tagged_rows(count, seed)
    ]


def labelled_rows(count, seed):
    return [{"text": " ".join(row["tokens"]), "label": min(row["tags"])} for row in tagged_rows(count, seed)]


def pair_rows(count, seed):
    """Sources that differ, since a reader takes equal ones for one source with several references."""
    rng = random.Random(seed)
    rows = tiny.pair_rows(count, seed)
    return [
        {"source": " ".join([row["source"], *rng.choices(tiny.WORDS, k=6)]), "target": row["references"][0]}
        for row in rows
    ]


def prompt_rows(count, seed):
    return [{"prompt": f"{row['source']} lee ", "completion": row["target"]} for row in pair_rows(count, seed)]


# For each task: its rows, and the model to start from if that is not the encoder.
SETUPS = {
    "token-classification": (tagged_rows, None),
    "span-classification": (span_rows, None),
    "text-classification": (labelled_rows, None),
    "seq2seq": (pair_rows, tiny.seq2seq),
    "text-generation": (prompt_rows, tiny.causal),
}


def written(rows, file):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return file


def trained(task, folder):
    """The folder of the task's model. One from an earlier run is used again."""
    make_rows, make_model = SETUPS[task]
    start, model = ENCODER, folder / "model"
    if (model / "config.json").exists():
        return model
    if make_model:
        start = folder / "start"
        make_model().save_pretrained(start)
        tiny.tokenizer().save_pretrained(start)
    file = written(make_rows(1000, 0), folder / "train.jsonl")
    with contextlib.redirect_stdout(sys.stderr):
        hs.train(task=task, model_name_or_path=start, train_file=file, output_dir=model, disable_tqdm=True, **TRAINING)
    return model


def commands(task, model, count):
    """Each command that the task has, ready to run on so many rows."""
    rows, kind = SETUPS[task][0](count, 1), TASKS[task]
    folder = Path(tempfile.mkdtemp(dir=model.parent))
    file, export = written(rows, folder / "gold.jsonl"), folder / "export"
    texts = [" ".join(kind.words(row)) for row in rows]
    (plain := folder / "texts.txt").write_text("\n".join(texts), encoding="utf-8")
    found = {
        "inspect": lambda: hs.inspect(task=task, model_name_or_path=model, train_file=file),
        "pipeline": lambda: hs.pipeline(task, model)(texts),
        "predict": lambda: hs.predict(model, plain, folder / "found.jsonl", quiet=True),
        "evaluate": lambda: hs.evaluate(model, file, quiet=True),
        "evaluate --report": lambda: hs.evaluate(model, file, report=folder / "errors.html", quiet=True),
    }
    if kind.marks_spans:
        found["audit"] = lambda: hs.audit(model, file, quiet=True)
        found["calibrate"] = lambda: hs.calibrate(model, file, folder / "calibrated", beta=1, quiet=True)
    if kind.exporter:
        found["pipeline, all as one text"] = lambda: hs.pipeline(task, model)(" ".join(texts))
        found["export"] = lambda: hs.export(model, export, quiet=True)
        found["pipeline of the export"] = lambda: hs.pipeline(task, export)(texts)
    return found


def seconds(command):
    began = time.process_time()
    command()
    return time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 5000])
    parser.add_argument("--tasks", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--commands", nargs="+", help="default: all")
    parser.add_argument("--folder", type=Path, help="keep the trained models here, for the next run")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    logging.disable(logging.WARNING)
    table = []
    with tempfile.TemporaryDirectory() as scratch:
        for task in arguments.tasks:
            (folder := (arguments.folder or Path(scratch)) / task).mkdir(parents=True, exist_ok=True)
            model = trained(task, folder)
            commands(task, model, 10)["evaluate --report"]()  # imports and compiled kernels are not timed
            by_size = [commands(task, model, count) for count in arguments.rows]
            for name in by_size[0]:
                if name in (arguments.commands or by_size[0]):
                    table.append([task, name, *(f"{seconds(ready[name]):.2f}" for ready in by_size)])
                    print(*table[-1], file=sys.stderr)
    print(markdown_table(["task", "command", *(f"{count:,} rows" for count in arguments.rows)], table))
    print(hardware("transformers", "onnxruntime"))


if __name__ == "__main__":
    main()
