"""The one-pass CRF head against copying the input and the autoregressive head, on the two repair recipes.

    python recipes/repair_pairs.py TASK
    python -m benchmarks.one_pass train TASK SYSTEM [--set learning_rate=1e-3 slots_per_token=3]
    python -m benchmarks.one_pass errors
    python -m benchmarks.one_pass latency

`train` takes its settings from recipes/TASK.yaml, and batches sentences of like length. The other two read its runs.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
import transformers
import yaml
from rapidfuzz.distance import Levenshtein

import hf_structured as hs
from hf_structured.formats.readers.pairs import read_pairs
from hf_structured.tasks import collator_for, task_named

from .timing import hardware, markdown_table, milliseconds

TASKS = ("casing_punctuation", "typo_repair")
SYSTEMS = {
    "autoregressive": {"decoder": "autoregressive"},
    "no_transitions": {"decoder": "crf", "transition_rank": 0},
    "crf": {"decoder": "crf"},
}
FILE_KEYS = ("task", "data_dir", "train_file", "validation_file", "test_file", "output_dir")
TEST_SENTENCES = 500


def pairs(runs, task, split):
    rows = read_pairs(runs / f"{task}_pairs" / f"{split}.jsonl").rows
    return rows[:TEST_SENTENCES] if split == "test" else rows


def fit(runs, task, settings):
    """A trainer that has run the task's recipe, changed by `settings`."""
    recipe = yaml.safe_load((Path(__file__).parents[1] / "recipes" / f"{task}.yaml").read_text())
    settings = {key: value for key, value in (recipe | settings).items() if key not in FILE_KEYS}
    settings |= {key: float(value) for key, value in settings.items() if key.endswith("learning_rate")}
    name = settings.pop("model_name_or_path")
    training = {
        key: settings.pop(key) for key in list(settings) if key in hs.StructuredTrainingArguments.__match_args__
    }
    args = hs.StructuredTrainingArguments(
        str(runs), train_sampling_strategy="group_by_length", save_strategy="no", disable_tqdm=True, **training
    )
    transformers.set_seed(args.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = hs.AutoStructuredModelForSeq2SeqLM.from_pretrained(name, **settings)
    rows = list(map(collator_for(model, tokenizer).encode, pairs(runs, task, "train")))
    trainer = hs.StructuredTrainer(model, args, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    return trainer


def predict(trainer, rows):
    """The decoded texts, in the order of `rows`."""
    texts, model = {}, trainer.model.eval()
    sources = sorted((row["source"] for row in rows), key=len)
    for start in range(0, len(sources), trainer.args.eval_batch_size):
        batch = sources[start : start + trainer.args.eval_batch_size]
        decoded = model.decode(**trainer.processing_class(batch, padding=True, return_tensors="pt").to(model.device))
        written = [trainer.processing_class.decode(ids[ids >= 0], skip_special_tokens=True) for ids in decoded]
        texts |= zip(batch, written, strict=True)
    return [texts[row["source"]] for row in rows]


def edit_rate(texts, rows):
    return 100 * task_named("seq2seq").score(texts, [row["references"] for row in rows])["edit_rate"]


def difference(texts, others, rows):
    """The edit rate of `texts` less that of `others`, with a 95% interval from a paired bootstrap over sentences."""
    golds = [row["references"][0].split() for row in rows]
    edits = [[Levenshtein.distance(t.split(), g) for t, g in zip(side, golds, strict=True)] for side in (texts, others)]
    excess, words = np.subtract(*edits), np.array(list(map(len, golds)))
    draws = np.random.default_rng(0).integers(len(rows), size=(2000, len(rows)))
    low, high = np.percentile(100 * excess[draws].sum(1) / words[draws].sum(1), [2.5, 97.5])
    return f"{100 * excess.sum() / words.sum():+.1f} ({low:+.1f} to {high:+.1f})"


def train(args):
    changes = {key: yaml.safe_load(value) for key, value in (item.split("=", 1) for item in args.set)}
    began = time.process_time()
    trainer = fit(args.runs, args.task, SYSTEMS[args.system] | changes)
    record = {"training_cpu_seconds": time.process_time() - began}
    folder = args.runs / args.task / "-".join([args.system, *args.set])
    trainer.save_model(folder)
    for split in args.splits:
        record[split] = predict(trainer, pairs(args.runs, args.task, split))
    (folder / "predictions.json").write_text(json.dumps(record))
    print(folder, edit_rate(record[args.splits[0]], pairs(args.runs, args.task, args.splits[0])), flush=True)


def errors(args):
    """The word edit rate of every run, in percent."""
    for task in TASKS:
        rows = {split: pairs(args.runs, task, split) for split in ("validation", "test")}
        records = {"copy": {split: [row["source"] for row in rows[split]] for split in rows}}
        for path in sorted((args.runs / task).glob("*/predictions.json")):
            records[path.parent.name] = json.loads(path.read_text())
        table = []
        for name, record in records.items():
            rates = [f"{edit_rate(record[split], rows[split]):.1f}" if split in record else "–" for split in rows]
            ours = records.get("crf", {}).get("test")
            against = difference(record["test"], ours, rows["test"]) if ours and "test" in record else "–"
            table.append([name, *rates, against, f"{record.get('training_cpu_seconds', 0):.0f}"])
        header = [task, *(f"{split} ({len(rows[split])})" for split in rows), "test, less crf's", "training CPU s"]
        print(markdown_table(header, table), end="\n\n")


def latency(args):
    """Mean time of `decode` on one test sentence. The systems take turns, so a busy spell hits all alike."""
    table = []
    for task in TASKS:
        load = hs.AutoStructuredModelForSeq2SeqLM.from_pretrained
        models = {system: load(args.runs / task / system) for system in SYSTEMS}
        tokenizer = transformers.AutoTokenizer.from_pretrained(args.runs / task / "crf")
        sources = [row["source"] for row in pairs(args.runs, task, "test")[: args.sentences + 1]]
        searches = {f"beam {k}": (models["autoregressive"], {"num_beams": k}) for k in (4, 1)}
        searches |= {system: (models[system], {}) for system in ("no_transitions", "crf")}
        seconds = {name: [] for name in searches}
        for source in sources:
            inputs = tokenizer(source, return_tensors="pt")
            for name, (model, options) in searches.items():
                began = time.perf_counter()
                model.decode(**inputs, **options)
                seconds[name].append(time.perf_counter() - began)
        means = {name: sum(times[1:]) / len(times[1:]) for name, times in seconds.items()}  # the first warms up
        table += [[task, name, milliseconds(mean), f"{means['beam 4'] / mean:.1f}×"] for name, mean in means.items()]
    print(markdown_table(["task", "system", "latency", "against beam 4"], table))
    print(hardware("transformers"))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="holds TASK_pairs/, and gets TASK/SYSTEM/")
    commands = parser.add_subparsers(required=True)
    parsers = {command: commands.add_parser(command.__name__) for command in (train, errors, latency)}
    for command, subparser in parsers.items():
        subparser.set_defaults(command=command)
    parsers[train].add_argument("task", choices=TASKS)
    parsers[train].add_argument("system", choices=SYSTEMS)
    parsers[train].add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    parsers[train].add_argument("--splits", nargs="+", default=["validation", "test"])
    parsers[latency].add_argument("--sentences", type=int, default=20)
    args = parser.parse_args(argv)
    torch.set_num_threads(1)
    args.command(args)


if __name__ == "__main__":
    main()
