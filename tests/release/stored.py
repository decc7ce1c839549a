"""What is asked of a stored checkpoint. `python -m tests.release.stored FOLDER` stores a new format's.

Only public names are used, so this runs on any release. A stored folder is never written again: it stands for the
checkpoints that users have.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import hf_structured as hs
from tests import tiny

TEXTS = ["a bob lee c oslo city", "c city d b", "rome ann"]
TAGGING, SEQ2SEQ, CLASSES = "token-classification", "seq2seq", "text-classification"
MODELS = {
    **dict.fromkeys(("tagger", "adapter", "space_marks_trained", "space_marks_untrained"), TAGGING),
    **dict.fromkeys(("encoder_decoder", "one_pass"), SEQ2SEQ),
    "classifier": CLASSES,
}
STOPPED = {"before_switch": 2, "after_switch": 6}
# Every setting is explicit, since defaults may change.
SETTINGS = {
    **{"objective": "hinge", "mle_weight": 0.5, "mle_steps": 4, "max_steps": 8, "structured_dropout": False},
    **{"learning_rate": 1e-2, "crf_learning_rate": 5e-2, "per_device_train_batch_size": 4, "warmup_steps": 0},
}
NARROW = {"hidden_size": 16, "intermediate_size": 16}


def answers(task, model):
    options = {"max_new_tokens": 6, "num_beams": 4} if task == SEQ2SEQ else {}
    words = {"aggregation_strategy": "none"} if task == TAGGING else {}
    return hs.pipeline(task, model, device="cpu")(TEXTS, **options, **words)


def tagger_run(model, args, **extras):
    rows = tiny.tagged_rows(32)
    return hs.StructuredTrainer(model, args, train_dataset=rows, processing_class=tiny.tokenizer(), **extras)


def resumed(checkpoint):
    """Finish a stopped run with the arguments that it pickled."""
    args = torch.load(Path(checkpoint, "training_args.bin"), weights_only=False)
    trainer = tagger_run(hs.AutoStructuredModelForTokenClassification.from_pretrained(checkpoint), args)
    trainer.train(resume_from_checkpoint=True)
    return answers(TAGGING, args.output_dir)


def space_mark_tokenizer():
    """Names start with a bare mark of a space, as in T5's vocabulary."""
    pieces = [*tiny.VOCABULARY[:4], "▁", "▁a", "▁b", "▁c", "▁d", *tiny.WORDS[4:]]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    )


def _new_tagger(**config):
    torch.manual_seed(0)
    config = tiny.config("bert", **NARROW, **config)
    return hs.AutoStructuredModelForTokenClassification.from_config(config, id2label=tiny.TAGS)


def _store_trained(name, model, rows, tokenizer=None):
    args = tiny.arguments(name, **SETTINGS | {"mle_steps": 30, "max_steps": 36})
    trainer = hs.StructuredTrainer(model, args, train_dataset=rows(64), processing_class=tokenizer or tiny.tokenizer())
    trainer.train()
    trainer.save_model()


def _store_stopped(name, step):
    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = state.global_step == step

    settings = SETTINGS | {"objective_kwargs": {"cost": {"name": "hamming", "scale": 0.5}}}
    args = tiny.arguments(name, **settings, save_strategy="steps", save_steps=step)
    tagger_run(_new_tagger(), args, callbacks=[Stop()]).train()


def store():
    import peft

    _store_trained("tagger", _new_tagger(), tiny.tagged_rows)
    _store_trained("encoder_decoder", tiny.seq2seq(source_prefix="d "), tiny.pair_rows)
    _store_trained("one_pass", tiny.one_pass(candidates=4, transition_rank=4), tiny.repair_rows)
    _store_trained("classifier", tiny.classifier(), tiny.labelled_rows)
    _store_trained("space_marks_trained", _new_tagger(vocab_size=15), tiny.tagged_rows, space_mark_tokenizer())
    _new_tagger(vocab_size=15).save_pretrained("space_marks_untrained")
    space_mark_tokenizer().save_pretrained("space_marks_untrained")
    transformers.AutoModel.from_config(tiny.config("bert", **NARROW)).save_pretrained("base")
    base = hs.AutoStructuredModelForTokenClassification.from_pretrained("base", id2label=tiny.TAGS)
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["query", "value"]))
    _store_trained("adapter", adapted, tiny.tagged_rows)
    Path("adapter/README.md").unlink(missing_ok=True)  # PEFT's empty form

    expected = {name: answers(task, name) for name, task in MODELS.items()}
    for name, step in STOPPED.items():
        _store_stopped(name, step)
        shutil.copytree(name, "stopped")
        expected[name] = resumed(f"{name}/checkpoint-{step}")
        shutil.rmtree(name)
        Path("stopped").rename(name)
    Path("answers.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    os.chdir(sys.argv[1])  # so that the files hold relative paths
    store()
