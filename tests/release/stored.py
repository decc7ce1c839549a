"""What is asked of the files that a release stored. Only public names are used, so this runs on any release."""

from pathlib import Path

import torch

import hf_structured as hs
from tests import tiny

TEXTS = ["a bob lee c oslo city", "c city d b", "rome ann"]
WITH_MARKS = "dr. ann! rome! e.g. oslo-city. " + "a bob lee c rome. " * 20  # and longer than the window
TAGGING, SPANS, CLASSES = "token-classification", "span-classification", "text-classification"
SEQ2SEQ, CAUSAL = "seq2seq", "text-generation"
MODELS = {
    **dict.fromkeys(("tagger", "adapter", "space_marks_trained", "space_marks_untrained"), TAGGING),
    **dict.fromkeys(("word_list", "calibrated"), TAGGING),
    **dict.fromkeys(("nested", "tree"), SPANS),
    **dict.fromkeys(("encoder_decoder", "one_pass"), SEQ2SEQ),
    "decoder_only": CAUSAL,
    "classifier": CLASSES,
}
EXPORTS = {"tagger_export": TAGGING, "nested_export": SPANS, "classifier_export": CLASSES}
STOPPED_TRAINERS = {"before_switch": 2, "after_switch": 6}
# These name few settings, so they show that a run keeps the defaults that it began with.
COMMON = {"objective": "auto", "max_steps": 12, "save_steps": 6, "use_cpu": True, "disable_tqdm": True}
STOPPED_COMMANDS = {
    "auto_tagger": {"task": TAGGING, "model_name_or_path": "base", "train_file": "tagged.jsonl", **COMMON},
    "auto_seq2seq": {"task": SEQ2SEQ, "model_name_or_path": "encoder_decoder", "train_file": "pairs.jsonl", **COMMON},
}


def answers(task, name):
    pipe = hs.pipeline(task, name, device="cpu")
    if name.startswith(("word_list", "calibrated", "tagger_export")):
        return [*pipe([*TEXTS, WITH_MARKS]), pipe(WITH_MARKS, aggregation_strategy="none")]
    if task in (SEQ2SEQ, CAUSAL):
        return pipe(TEXTS, max_new_tokens=6, num_beams=4, **({"top_k": 2} if name in STOPPED_COMMANDS else {}))
    return pipe(TEXTS, **({"aggregation_strategy": "none"} if task == TAGGING else {}))


def spacy_answers(folder):
    import spacy

    docs = spacy.load(folder).pipe(TEXTS)
    return [[{"word": span.text, "label": span.label_, "score": span._.score} for span in doc.ents] for doc in docs]


def tagger_run(model, args, **extras):
    rows = tiny.tagged_rows(32)
    return hs.StructuredTrainer(model, args, train_dataset=rows, processing_class=tiny.tokenizer(), **extras)


def resumed_trainer(name):
    """Finish a stopped run with the arguments that it pickled."""
    checkpoint = Path(name, f"checkpoint-{STOPPED_TRAINERS[name]}")
    args = torch.load(checkpoint / "training_args.bin", weights_only=False)
    trainer = tagger_run(hs.AutoStructuredModelForTokenClassification.from_pretrained(str(checkpoint)), args)
    trainer.train(resume_from_checkpoint=True)
    return answers(TAGGING, args.output_dir)


def resumed_command(name):
    """Finish a stopped run by giving its command again."""
    hs.train(**STOPPED_COMMANDS[name], output_dir=name)
    return answers(STOPPED_COMMANDS[name]["task"], name)
