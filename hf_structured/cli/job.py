"""From a recipe to a trainer, and from a trained model to its saved results."""

from collections.abc import Callable
from typing import Any

from transformers import AutoTokenizer, set_seed

from ..data.corpus import Corpus
from ..data.tag_ids import OR, UNKNOWN
from ..models.adapters import saved_config, with_lora
from ..schemes import label_inventory, resolve_scheme, scheme_name, split_tag
from ..training.arguments import StructuredTrainingArguments
from ..training.cards import is_hub_id, public_name
from ..training.checkpoints import whole_run
from ..training.trainer import StructuredTrainer
from .recipe import TASKS, Recipe


def _tag_labels(recipe: Recipe, splits: dict[str, Corpus], known: list[str]) -> dict[str, Any]:
    tags = {tag for corpus in splits.values() for row in corpus.rows for tag in row["tags"]}
    if recipe.reader_options.get("partial_labels"):
        tags = {part for tag in tags - {UNKNOWN} for part in tag.split(OR)}
    given, found = recipe.model_options.get("scheme"), splits["train"].scheme or "plain"
    # IO and IOB1 are how a corpus happens to be written; IOB2 holds the same spans and is learnt more easily.
    scheme = scheme_name(given) if given else "IOB2" if found in ("IO", "IOB1") else found
    if scheme == "plain":
        return {} if tags <= set(known) else {"id2label": label_inventory(tags, scheme), "scheme": scheme}
    if found == "plain":
        raise ValueError(f"scheme is {scheme}, but the tags of the training data mark no spans")
    types, known_types = ({split_tag(tag)[1] for tag in some if split_tag(tag)[0] != "O"} for some in (tags, known))
    others = {tag for tag in tags if split_tag(tag)[0] == "O"} - {"O"}
    if types <= known_types and others <= set(known) and (not given or resolve_scheme(known) == scheme):
        return {}
    return {"id2label": label_inventory(types, scheme) + sorted(others), "scheme": scheme}


def label_options(recipe: Recipe, splits: dict[str, Corpus]) -> dict[str, Any]:
    """The labels to load the model with: none if the checkpoint's own cover the data, so that it keeps its head."""
    if recipe.task == "seq2seq":
        return {}
    known = list(saved_config(recipe.model_name_or_path, {}).id2label.values())
    if recipe.task == "token-classification":
        return _tag_labels(recipe, splits, known)
    labels = {row["label"] for corpus in splits.values() for row in corpus.rows}
    return {} if labels <= set(known) else {"id2label": sorted(labels)}


def build_trainer(recipe: Recipe, splits: dict[str, Corpus], make: Callable[..., Any] = StructuredTrainer) -> Any:
    for key, value in (("model_name_or_path", recipe.model_name_or_path), ("train_file", splits.get("train"))):
        if value is None:
            raise ValueError(f"Training needs {key}")
    if "output_dir" not in recipe.training_options:
        raise ValueError("Training needs output_dir")
    args = StructuredTrainingArguments(**{"logging_steps": 0.02, **recipe.training_options})  # 50 points to plot
    set_seed(args.seed)  # before the new layers are drawn
    options = recipe.model_options | label_options(recipe, splits)
    model = TASKS[recipe.task].auto_class.from_pretrained(recipe.model_name_or_path, **{"dtype": "float32", **options})
    trainer = make(
        model if recipe.lora is None else with_lora(model, recipe.lora),
        args,
        train_dataset=splits["train"].rows,
        eval_dataset=splits["validation"].rows if "validation" in splits else None,
        processing_class=AutoTokenizer.from_pretrained(recipe.model_name_or_path, trust_remote_code=False),
    )
    if "test" in splits:
        trainer._survey("test", splits["test"].rows, trainer.data_collator)
    return trainer


def card_details(recipe: Recipe) -> dict[str, Any]:
    """The recipe's `card`, and the name of the data unless it gives one."""
    sources = recipe.sources
    named = (sources.dataset_name, sources.train_file, sources.validation_file, sources.test_file)
    details: dict[str, Any] = {"dataset": [public_name(name) for name in named if name]}
    if sources.dataset_name and is_hub_id(sources.dataset_name):
        details = {"dataset_tags": [sources.dataset_name], "dataset_args": sources.dataset_config_name}
    return details | recipe.card


def train_and_score(recipe: Recipe) -> dict[str, float]:
    """Train, save the model, and score the validation and test data."""
    splits = recipe.load_splits()
    trainer = build_trainer(recipe, splits)
    with whole_run(trainer) as checkpoint:
        results = trainer.train(checkpoint).metrics
        trainer.save_model(_internal_call=True)  # or it would push, before there are scores for the card
        for split, prefix in (("validation", "eval"), ("test", "test")):
            if split in splits:
                results |= trainer.evaluate(splits[split].rows, metric_key_prefix=prefix)
        trainer.save_state()
        trainer.save_metrics("all", results, combined=False)
        (trainer.push_to_hub if trainer.args.push_to_hub else trainer.create_model_card)(**card_details(recipe))
    return results if trainer.is_world_process_zero() else {}
