"""`hf_structured.train`: from a recipe to a trainer, and from a trained model to its saved results."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from transformers import set_seed

from ..formats.corpus import Corpus
from ..hub.cards import CardDetails, fault_in, is_hub_id, public_name
from ..models.adapters import with_lora
from ..models.head import Options
from ..models.locating import saved_config
from ..tasks import Task
from ..training.arguments import StructuredTrainingArguments
from ..training.callbacks.progress import Progress
from ..training.plan.defaults import with_defaults
from ..training.plan.resuming import checkpoint_for, read_plan, resumed_arguments
from ..training.run.run_folder import config_of, unused_name
from ..training.trainer import StructuredTrainer
from .recipes.recipe import Recipe
from .recipes.settings import SAVED_RECIPE, is_edited, save_recipe, with_recipe
from .summary import quiet_transformers, summary

logger = logging.getLogger(__name__)

PREFIXES = {"validation": "eval", "test": "test"}  # of each split's scores
_RESTARTING = dict.fromkeys(("overwrite_output_dir", "resume_from_checkpoint"))  # these do not describe the model


def train(recipe: str | Path | None = None, /, **settings: object) -> dict[str, float]:
    """Train, save the model to `output_dir`, and return its scores on the validation and test data.

    The settings are the keys of a recipe, and win over those in the YAML file. `objective` may be an object.
    """
    return Training(with_recipe(recipe, settings)).run()


class Training:
    """A run that has been checked, and whose data and model are loaded."""

    def __init__(self, settings: Options) -> None:
        self.settings = settings
        self.recipe = Recipe.from_settings(settings)
        if fault := fault_in(CardDetails(**self.recipe.card)):
            if self.recipe.training_options.get("push_to_hub"):
                raise ValueError(fault)
            logger.warning("%s The Hub would refuse this card.", fault)
        self.splits = self.recipe.load_splits()
        with quiet_transformers():
            self.trainer = build_trainer(self.recipe, self.splits)
        self.trainer.publisher.remember(CardDetails(**card_details(self.recipe)))
        if self.trainer.args.push_to_hub:
            self.trainer.publisher.on_writers(self.trainer.publisher.check_push)

    def run(self) -> dict[str, float]:
        trainer = self.trainer
        heading = summary(trainer, self.recipe.task, self.recipe.model_name_or_path, self.splits)
        with quiet_transformers(), Progress(trainer).shown_under(heading), trainer.output.whole_run() as checkpoint:
            results = trainer.train(checkpoint).metrics
            trainer.save_without_push()  # the card's scores come first
            for split, prefix in PREFIXES.items():
                if split in self.splits:
                    results |= trainer.evaluate(self.splits[split].rows, metric_key_prefix=prefix)
            trainer.save_state()
            if trainer.args.should_save:
                self._save_recipe(Path(trainer.args.output_dir))
            trainer.save_metrics("all", results, combined=False)
            (trainer.push_to_hub if trainer.args.push_to_hub else trainer.create_model_card)()
        return results if trainer.is_world_process_zero() else {}

    def _save_recipe(self, folder: Path) -> None:
        """A recipe that the user wrote or edited stays in its place if it describes this run, and else beside it."""
        file = folder / SAVED_RECIPE
        if file.exists() and is_edited(file):
            with suppress(ValueError):  # it is not YAML
                if with_recipe(file, {}) | _RESTARTING == self.settings | _RESTARTING:
                    return
            aside = file.rename(unused_name(folder, f"{file.stem}-earlier-{{}}.yaml"))
            logger.warning("%s now holds this run's settings. The recipe that was there is now %s.", file, aside)
        start = Path(str(self.recipe.model_name_or_path)).expanduser()
        located = {"model_name_or_path": start.resolve()} if start.is_dir() else {}
        save_recipe(self.settings | located, folder)


def build_trainer(
    recipe: Recipe, splits: dict[str, Corpus], make: Callable[..., StructuredTrainer] = StructuredTrainer
) -> StructuredTrainer:
    if recipe.model_name_or_path is None:
        raise ValueError("Training needs model_name_or_path")
    if "train" not in splits:
        raise ValueError("Training needs train_file")
    if "output_dir" not in recipe.training_options:
        raise ValueError("Training needs output_dir")
    options = dict(recipe.training_options)
    if "attn_implementation" in recipe.model_options:  # the user has chosen the kernel
        options.setdefault("fast_attention", False)
    objective = None if isinstance(options.get("objective", ""), str) else options.pop("objective")
    config = saved_config(recipe.model_name_or_path, recipe.hub_options)
    rows = splits["train"].rows
    recipe.check_inputs(Path(options["output_dir"]).expanduser())
    checkpoint = checkpoint_for(options)
    plan = read_plan(checkpoint)
    if checkpoint and "arguments" in plan:
        args = resumed_arguments(options, plan["arguments"])
        recipe = replace(recipe, model_options=_saved_options(recipe.task, checkpoint) | recipe.model_options)
    else:
        defaults = with_defaults(options, config, len(rows), recipe.lora is not None)
        defaults.setdefault("logging_steps", 0.02)  # 50 points to plot
        args = StructuredTrainingArguments(**defaults)
    set_seed(args.seed)  # before the new layers are drawn
    model, tokenizer = recipe.load_model(splits)
    if recipe.annotated_types:
        rows = recipe.task.pseudo_label_open_types(model.to(args.device).eval(), tokenizer, rows)
    trainer = make(
        model if recipe.lora is None else with_lora(model, recipe.lora),
        args,
        train_dataset=rows,
        eval_dataset=splits["validation"].rows if "validation" in splits else None,
        processing_class=tokenizer,
        objective=objective,
    )
    trainer.output.source_rows = splits["train"].rows
    if plan:  # so that the summary shows what will run
        trainer.output.saved_plan = plan
        trainer.plan_again()
    if "test" in splits:
        trainer.survey("test", splits["test"].rows)
    return trainer


def _saved_options(task: Task, checkpoint: Path) -> dict[str, object]:
    """The head's options in a checkpoint."""
    saved = task.auto_class.heads[0].upgraded(config_of(checkpoint).get("structured") or {})
    known = task.auto_class.option_defaults() if saved.get("task") == task.name else ()
    return {key: value for key, value in saved.items() if key in known}


def card_details(recipe: Recipe) -> Options:
    """The recipe's `card`, and the name of the data unless it gives one."""
    sources = recipe.sources
    named = (sources.dataset_name, sources.train_file, sources.validation_file, sources.test_file)
    names = (name for some in named if some for name in ([some] if isinstance(some, str) else some))
    details: Options = {"dataset": [*map(public_name, names)]}
    if sources.dataset_name and is_hub_id(sources.dataset_name):
        details = {"dataset_tags": [sources.dataset_name], "dataset_args": sources.dataset_config_name}
    return details | recipe.card
