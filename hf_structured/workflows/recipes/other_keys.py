"""Answers to keys that are not ours: slips, older names, and the flags of Transformers' example scripts."""

import difflib
from collections.abc import Collection

_RENAMED = {
    "evaluation_strategy": ["eval_strategy"],
    "warmup_ratio": ["warmup_steps"],
    "model": ["model_name_or_path"],
    "num_beams": ["generation_num_beams"],
    "target_path": ["train_target_file"],
    "tokenizer_name": ["tokenizer"],
    "label_column_name": ["tag_column", "label_column"],  # the first that the task has
    "text_column_name": ["token_column", "text_column", "source_column"],
    "max_seq_length": ["window", "max_source_length"],
    "max_target_length": ["generation_max_length"],
    "max_predict_samples": ["max_eval_samples"],
    "validation_split_percentage": ["validation_split"],
}
_NOTES = {
    "max_seq_length": "by default the model's own limit applies",
    "validation_split_percentage": "a share, such as 0.05",
    "task_name": "the data says which labels there are",
    "config_name": "the config is the model's",
    "label_all_tokens": "a word has one tag, whatever its pieces",
    "return_entity_level_metrics": "scores by type are always shown",
    "pad_to_max_length": "a batch is padded to its longest row",
    "ignore_mismatched_sizes": "new labels get new weights, and known ones keep theirs",
    "trust_remote_code": "code from a checkpoint is never run",
    **dict.fromkeys(("overwrite_cache", "preprocessing_num_workers"), "rows are tokenized as they are read"),
}
_FOR_THE_MODEL = {"model_revision": "revision", "cache_dir": "cache_dir", "token": "token", "use_auth_token": "token"}


def _answer(key: str, known: Collection[str]) -> str:
    if key in ("cost", "search", "roll_in"):
        return f"{key} is a setting of the objective: write objective_kwargs: {{{key}: …}}"
    if key in _FOR_THE_MODEL:
        return f"For {key}, write model_kwargs.{_FOR_THE_MODEL[key]}."
    meant = [name for name in _RENAMED.get(key, ()) if name in known]
    if key in _NOTES and not meant:
        return f"Leave out {key}: {_NOTES[key]}."
    if meant := meant or difflib.get_close_matches(key.lower(), known, n=1):
        return f"Unknown key {key!r}. Did you mean {meant[0]!r}{f' ({_NOTES[key]})' if key in _NOTES else ''}?"
    return f"Unknown key {key!r}; `hf-structured train --help` lists the main ones."


def refuse_other_keys(keys: Collection[str], known: Collection[str], task: str) -> None:
    """All in one message, since a command copied from a script has several."""
    if others := [key for key in keys if key not in known]:
        raise ValueError(f"For {task}: {' '.join(_answer(key, known) for key in others)}")
