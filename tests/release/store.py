"""`python -m tests.release.store FOLDER` stores a release's files, with their answers.

A stored folder is never written again: it stands for the files that users have.
"""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import hf_structured as hs
from tests import tiny
from tests.release import stored

# Every setting is explicit, since defaults may change.
SETTINGS = {
    **{"objective": "hinge", "mle_weight": 0.5, "mle_steps": 4, "max_steps": 8, "structured_dropout": False},
    **{"learning_rate": 1e-2, "crf_learning_rate": 5e-2, "per_device_train_batch_size": 4, "warmup_steps": 0},
}
NARROW = {"hidden_size": 16, "intermediate_size": 16}


def space_mark_tokenizer():
    """Names start with a bare mark of a space, as in T5's vocabulary."""
    pieces = [*tiny.VOCABULARY[:4], "▁", "▁a", "▁b", "▁c", "▁d", *tiny.WORDS[4:]]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    )


def new_tagger(**config):
    torch.manual_seed(0)
    config = tiny.config("bert", **NARROW, **config)
    return hs.AutoStructuredModelForTokenClassification.from_config(config, id2label=tiny.TAGS)


def new_span_model(labels, **options):
    torch.manual_seed(0)
    config = tiny.config("bert", **NARROW)
    return hs.AutoStructuredModelForSpanClassification.from_config(config, id2label=labels, **options)


def rows_with_marks(count):
    """Words that no rule keeps whole, in documents."""
    marked = {"tokens": ["dr.", "ann", "!", "rome!", "a", "!"], "tags": ["O", "B-PER", "O", "B-LOC", "O", "O"]}
    rows = [marked if index % 4 == 0 else row for index, row in enumerate(tiny.tagged_rows(count))]
    return [{**row, "document": index // 4} for index, row in enumerate(rows)]


def tree_rows(count):
    rows = tiny.span_rows(count)
    for row in rows:
        row["tokens"].append("d")
        row["spans"].insert(0, {"start": 0, "end": len(row["tokens"]), "label": "S"})
    return rows


def write_rows(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def store_trained(name, model, rows, tokenizer=None):
    args = tiny.arguments(name, **SETTINGS | {"mle_steps": 50, "max_steps": 56})
    trainer = hs.StructuredTrainer(model, args, train_dataset=rows(64), processing_class=tokenizer or tiny.tokenizer())
    trainer.train()
    trainer.save_model()


def store_models():
    import peft

    narrow_t5 = tiny.config("t5", d_model=16, d_kv=8, d_ff=16)
    seq2seq = hs.AutoStructuredModelForSeq2SeqLM.from_config
    store_trained("tagger", new_tagger(), tiny.tagged_rows)
    store_trained("word_list", new_tagger(), rows_with_marks)
    store_trained("nested", new_span_model(tiny.SPAN_LABELS, max_width=4), tiny.span_rows)
    store_trained("tree", new_span_model([*tiny.SPAN_LABELS, "S"], structure="tree", roots=["S"]), tree_rows)
    store_trained("encoder_decoder", seq2seq(narrow_t5, source_prefix="d "), tiny.pair_rows)
    store_trained("one_pass", seq2seq(narrow_t5, decoder="crf", candidates=4, transition_rank=4), tiny.repair_rows)
    store_trained("decoder_only", tiny.causal(), tiny.prompt_rows)
    store_trained("classifier", tiny.classifier(), tiny.labelled_rows)
    store_trained("space_marks_trained", new_tagger(vocab_size=15), tiny.tagged_rows, space_mark_tokenizer())
    new_tagger(vocab_size=15).save_pretrained("space_marks_untrained")
    space_mark_tokenizer().save_pretrained("space_marks_untrained")
    transformers.AutoModel.from_config(tiny.config("bert", **NARROW)).save_pretrained("base")
    tiny.tokenizer().save_pretrained("base")
    base = hs.AutoStructuredModelForTokenClassification.from_pretrained("base", id2label=tiny.TAGS)
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["query", "value"]))
    store_trained("adapter", adapted, tiny.tagged_rows)
    Path("adapter/README.md").unlink(missing_ok=True)  # PEFT's empty form


def store_derived():
    import spacy

    unseen = tiny.tagged_rows(40, seed=1)
    write_rows("dev.jsonl", [*unseen, *({**row, "tags": ["O"] * len(row["tags"])} for row in unseen[:8])])
    hs.calibrate("word_list", "dev.jsonl", "calibrated", beta=1)
    Path("dev.jsonl").unlink()
    hs.export("calibrated", "tagger_export")
    hs.export("nested", "nested_export")
    hs.export("classifier", "classifier_export", int8=True)
    nlp = spacy.blank("xx")
    nlp.add_pipe("hf_structured", config={"model": "tagger"})
    nlp.to_disk("spacy_pipeline")


def store_stopped_trainer(name):
    step = stored.STOPPED_TRAINERS[name]

    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = state.global_step == step

    settings = SETTINGS | {"objective_kwargs": {"cost": {"name": "hamming", "scale": 0.5}}}
    args = tiny.arguments(name, **settings, save_strategy="steps", save_steps=step)
    stored.tagger_run(new_tagger(), args, callbacks=[Stop()]).train()


def store_stopped_command(name):
    compute_loss = hs.StructuredTrainer.compute_loss

    def interrupted(trainer, *args, **kwargs):
        if trainer.state.global_step > stored.COMMON["save_steps"]:
            raise KeyboardInterrupt
        return compute_loss(trainer, *args, **kwargs)

    with mock.patch.object(hs.StructuredTrainer, "compute_loss", interrupted), contextlib.suppress(KeyboardInterrupt):
        hs.train(**stored.STOPPED_COMMANDS[name], output_dir=name)


def ending_of(name, resume):
    """The answers of a stopped run once it is finished, which leaves it stopped."""
    shutil.copytree(name, "stopped")
    found = resume(name)
    shutil.rmtree(name)
    Path("stopped").rename(name)
    return found


def store():
    store_models()
    store_derived()
    write_rows("tagged.jsonl", tiny.tagged_rows(96))
    write_rows(
        "pairs.jsonl", [{"source": row["source"], "target": row["references"][0]} for row in tiny.repair_rows(96)]
    )
    expected = {name: stored.answers(task, name) for name, task in (stored.MODELS | stored.EXPORTS).items()}
    expected["spacy_pipeline"] = stored.spacy_answers("spacy_pipeline")
    for name in stored.STOPPED_TRAINERS:
        store_stopped_trainer(name)
        expected[name] = ending_of(name, stored.resumed_trainer)
    for name in stored.STOPPED_COMMANDS:
        store_stopped_command(name)
        expected[name] = ending_of(name, stored.resumed_command)
    lines = (f"{json.dumps(name)}: {json.dumps(found)}" for name, found in expected.items())
    Path("answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    os.chdir(sys.argv[1])  # so that the files hold relative paths
    store()
