"""Small runs, and ways to read what they leave."""

import json
import logging
import re
from contextlib import contextmanager
from pathlib import Path

import torch
from huggingface_hub import ModelCard

import hf_structured as hs
from hf_structured.cli.main import main
from hf_structured.tasks import TASKS, collator_for
from tests import tiny


def auto_class(model):
    return TASKS[model.task].auto_class


def scrambled(model):
    """With a CRF that is far from its start, so that losing it shows."""
    with torch.no_grad():
        for name in model.own_modules:
            for parameter in getattr(model, name).parameters():
                parameter.normal_()
    return model


def behaviour(model, rows):
    """The loss and the decoded outputs."""
    head = model.get_base_model() if hasattr(model, "get_base_model") else model
    batch = {key: value for key, value in collator_for(head, tiny.tokenizer())(rows).items() if key != "references"}
    with torch.no_grad():
        loss = model.eval()(**batch).loss.item()
    del batch["labels"]
    return loss, model.decode(**batch, **({"max_new_tokens": 5} if head.task == "seq2seq" else {})).tolist()


def trainer(folder, model=None, rows=tiny.tagged_rows, **settings):
    args = tiny.arguments(folder, **{"objective": "hinge", "logging_steps": 1, "learning_rate": 1e-2, **settings})
    data = {"train_dataset": rows(16), "eval_dataset": rows(8, seed=1)}
    return hs.StructuredTrainer(model or tiny.tagger(), args, processing_class=tiny.tokenizer(), **data)


def save_backbone(folder, kind="bert"):
    """A stock checkpoint with no task head, as a pretrained model is."""
    import transformers

    torch.manual_seed(0)
    auto = transformers.AutoModelForSeq2SeqLM if kind in ("t5", "bart") else transformers.AutoModel
    auto = transformers.AutoModelForCausalLM if kind in ("gpt2", "llama") else auto
    auto.from_config(tiny.config(kind)).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


def run_command(folder, base, *flags, task="token-classification", rows=tiny.tagged_rows):
    """`hf-structured train` into `folder / "out"`; returns the exit status."""
    words = ["train", "--task", task, "--model_name_or_path", base, "--output_dir", folder / "out"]
    for seed, split in enumerate(("train", "validation", "test")):
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows(8, seed)))
        words += [f"--{split}_file", folder / f"{split}.jsonl"]
    words += ["--max_steps", 4, "--objective", "hinge", "--use_cpu", "--disable_tqdm", "--save_strategy", "no"]
    for flag in {"--output_dir", "--max_steps", "--objective", "--save_strategy"} & set(flags):
        del words[words.index(flag) : words.index(flag) + 2]
    return main([str(word) for word in (*words, *flags)])


def card_scores(text):
    """The `model-index` results, as `{split: {metric: value}}`."""
    scores = {}
    for result in ModelCard(text).data.eval_results or []:
        scores.setdefault(result.dataset_split, {})[result.metric_type] = result.metric_value
    return scores


def run_examples(text):
    """Run a card's Python blocks, and return the names that they define."""
    names = {}
    for _, code in re.findall(r"^(`{3,})python\n(.*?)\n\1$", text, re.DOTALL | re.MULTILINE):
        exec(code, names)
    return names


def read_card(folder):
    return Path(folder, "README.md").read_text(encoding="utf-8")


@contextmanager
def warnings_logged():
    """The messages that a user would see. Transformers keeps its own from the root logger."""
    messages, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    loggers = [logging.getLogger(name) for name in ("transformers", "hf_structured")]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield messages
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
