"""Cards that describe the saved weights, and pushes that hold the model's files and nothing else."""

import json
import logging
import math
import os
import shutil
import tempfile
from dataclasses import asdict, replace
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import HfApi
from transformers import Trainer
from transformers import utils as names
from transformers.trainer import TRAINING_ARGS_NAME
from transformers.trainer_utils import has_length

from ..hub import cards, plots
from ..hub.cards import CardDetails, Run, Scores
from ..models.adapters import HEAD_CONFIG_FILE, check_trainable
from ..models.remote import STUB_FILE
from ..models.sharding import is_sharded
from ..tasks import task_of

logger = logging.getLogger(__name__)

_TIMINGS = ("runtime", "_per_second", "_time")
_ADAPTER_FILES = (names.ADAPTER_CONFIG_NAME, names.ADAPTER_SAFE_WEIGHTS_NAME, HEAD_CONFIG_FILE)
_FULL_FILES = (names.CONFIG_NAME, names.SAFE_WEIGHTS_NAME)


class Publishing(Trainer):
    """The part of `StructuredTrainer` that writes the card and pushes."""

    push_in_progress: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._card_details = CardDetails()
        self._scores_by_weights: dict[int, dict[str, Scores]] = {}
        super().__init__(*args, **kwargs)
        check_trainable(self.model, self.args.output_dir)

    def _save(self, output_dir: str | None = None, *args: Any, **kwargs: Any) -> None:
        super()._save(output_dir, *args, **kwargs)
        if self.args.overwrite_output_dir and self.args.should_save and output_dir in (None, self.args.output_dir):
            # A full model and an adapter do not replace each other's files, and cannot share a folder.
            for file in _ADAPTER_FILES if self._adapter is None else (*_FULL_FILES, STUB_FILE):
                Path(self.args.output_dir, file).unlink(missing_ok=True)

    # Scores are filed under the weights that earned them, so a card cannot show another checkpoint's.

    def _init_training_state(self, *args: Any, **kwargs: Any) -> Any:
        self._scores_by_weights.clear()
        return super()._init_training_state(*args, **kwargs)

    def _weights_key(self) -> int:
        if self.is_fsdp_enabled or self.is_deepspeed_enabled or is_sharded(self.head):
            return hash((self.state.global_step, self.is_in_train))  # no rank holds all the weights
        with torch.no_grad():
            return hash(tuple(p.sum(dtype=torch.float32).item() for p in self.head.parameters() if not p.is_meta))

    def evaluate(self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval") -> Any:
        key = self._weights_key()
        metrics = super().evaluate(eval_dataset, ignore_keys, metric_key_prefix)
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        self._file_scores(key, self.eval_dataset[data] if isinstance(data, str) else data, metrics, metric_key_prefix)
        return metrics

    def _file_scores(self, key: int, data: Any, metrics: dict[str, Any], metric_key_prefix: str) -> None:
        prefix = f"{metric_key_prefix}_"
        values = {
            name.removeprefix(prefix): float(value)
            for name, value in metrics.items()
            if name.startswith(prefix) and not name.endswith(_TIMINGS) and isinstance(value, Real)
            if math.isfinite(value)
        }
        if values and not isinstance(data, dict):  # each part of a dict has had a call of its own
            unnamed = "validation" if data is self.eval_dataset else "other"
            split = unnamed if metric_key_prefix == "eval" else metric_key_prefix.removeprefix("eval_")
            self._scores_by_weights.setdefault(key, {})[split] = Scores(len(data) if has_length(data) else None, values)

    def _saved_scores(self) -> dict[str, Scores]:
        return self._scores_by_weights.get(self._weights_key(), {})

    def _evaluate_if_unscored(self) -> None:
        if self.eval_dataset is not None and not self.is_in_train and not self._saved_scores():
            self.evaluate()

    # The card.

    def create_model_card(self, *args: Any, **details: Any) -> None:
        """Write README.md and its plot to `output_dir`.

        Takes the stock arguments, `data_credit` and `example` (the text in the usage example); later cards keep them.
        """
        self._remember(CardDetails(*args, **details))
        if self.args.world_size == 1:  # otherwise the other ranks might not join the evaluation
            self._evaluate_if_unscored()
        if not self.is_world_process_zero():
            return
        folder = Path(self.args.output_dir)
        folder.mkdir(parents=True, exist_ok=True)
        run, record = self._run(), self.head.options.get("training")
        if run.step and record:
            metric = task_of(self.head).main_metric(self.head, self.text_tokenizer is not None)
            metric = "loss" if self.args.prediction_loss_only else metric
            score = run.scores["validation"].values.get(metric) if "validation" in run.scores else None
            phases = (cards.name_of(record["mle_objective"]), cards.name_of(record["objective"]))
            history, switch = self.state.log_history, cards.switch_step(record)
            figure = plots.training_figure(history, phases, switch, metric, (run.step, score))
            plots.save_figure(figure, folder / cards.PLOT_FILE)
        name = self._card_details.model_name or Path(self.hub_model_id or os.path.abspath(folder)).name
        text = cards.card_text(run, replace(self._card_details, model_name=name))
        (folder / cards.CARD_FILE).write_text(text, encoding="utf-8")

    def _remember(self, details: CardDetails) -> None:
        given = {key: value for key, value in asdict(details).items() if value is not None}
        self._card_details = replace(self._card_details, **given)

    @property
    def _adapter(self) -> Any:
        return next(iter(getattr(self.head, "peft_config", {}).values()), None)

    def _run(self) -> Run:
        args, state = self.args, self.state
        folder = Path(args.output_dir).resolve()
        nearby = folder.relative_to(Path.cwd()).as_posix() if folder.is_relative_to(Path.cwd()) else "."
        is_best = args.load_best_model_at_end and state.best_model_checkpoint and not self.is_in_train
        step = state.best_global_step if is_best else state.global_step
        settings = {
            "training rows": len(self.train_dataset) if has_length(self.train_dataset) else None,
            "batch size": args.train_batch_size * args.gradient_accumulation_steps * args.world_size,
            "learning rate": args.learning_rate,
            "learning rate after the switch": args.structured_learning_rate,
            "CRF learning rate": args.crf_learning_rate if self.head.own_modules else None,
            "schedule": args.lr_scheduler_type.value,
            "seed": args.seed,
        }
        settings = {name: value for name, value in settings.items() if step and value is not None}
        on_hub = self.hub_model_id is not None
        return Run(self.head, self.hub_model_id or nearby, on_hub, step, self._saved_scores(), settings, self._adapter)

    # Pushing. The stock trainer uploads all of output_dir, with the pickled arguments and whatever else lies there.

    def _model_files(self, folder: Path) -> list[str]:
        if self._adapter is not None:  # PEFT saves each adapter but the default one in a folder of its name
            files = [
                f"{name}/{file}".removeprefix("default/") for name in self.head.peft_config for file in _ADAPTER_FILES
            ]
        else:
            files = [*_FULL_FILES]
            files += [STUB_FILE] if self.head.own_modules else []
            files += [names.GENERATION_CONFIG_NAME] if self.head.can_generate() else []
            if not (folder / names.SAFE_WEIGHTS_NAME).exists() and (folder / names.SAFE_WEIGHTS_INDEX_NAME).exists():
                shards = json.loads((folder / names.SAFE_WEIGHTS_INDEX_NAME).read_bytes())["weight_map"].values()
                files += [names.SAFE_WEIGHTS_INDEX_NAME, *set(shards)]
        if (processor := self.processing_class or self.text_tokenizer) is not None:
            with tempfile.TemporaryDirectory() as scratch:  # only saving it tells which files are its own
                processor.save_pretrained(scratch)
                files += _files_under(Path(scratch))
        return [file for file in files if (folder / file).is_file()]

    def _upload(self, files: dict[str, Path], blocking: bool, token: Any, revision: str | None, message: Any) -> Any:
        """One commit of `files`, by their names in the repository. It sends copies, as training may move on."""
        api = HfApi(token=token or self.args.hub_token)
        revision = revision or self.args.hub_revision
        scratch = tempfile.TemporaryDirectory(prefix=".upload-", dir=self.args.output_dir)
        for name, path in files.items():
            Path(scratch.name, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, Path(scratch.name, name))

        def upload() -> Any:
            with scratch as folder:
                if revision is not None and not revision.startswith("refs/pr"):
                    api.create_branch(self.hub_model_id, branch=revision, exist_ok=True)
                return api.upload_folder(
                    repo_id=self.hub_model_id, folder_path=folder, commit_message=message, revision=revision
                )

        self._finish_current_push()  # commits must arrive in order
        if blocking:
            return upload()
        self.push_in_progress = names.PushInProgress([future := api.run_as_future(upload)])
        future.add_done_callback(_report_failure)
        return future

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **details: Any,
    ) -> Any:
        """Save and upload the model, its tokenizer, the card and its plot. `details` go to `create_model_card`."""
        self._remember(CardDetails(**details))
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        if self.hub_model_id is None:
            self.init_hf_repo(token=token, **({} if private is None else {"private": private}))
        self._evaluate_if_unscored()
        self.save_model(_internal_call=True)
        self.create_model_card()
        if not self.is_world_process_zero():
            return None
        if self._adapter is not None and not cards.is_hub_id(self._adapter.base_model_name_or_path or ""):
            logger.warning("The adapter's base model is not on the Hub, so others cannot load it. Push a merged model.")
        folder = Path(self.args.output_dir)
        files = [*self._model_files(folder), cards.CARD_FILE, *([cards.PLOT_FILE] if self.state.global_step else [])]
        return self._upload({file: folder / file for file in files}, blocking, token, revision, commit_message)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        strategy, folder = self.args.hub_strategy, Path(checkpoint_folder)
        if not self.is_world_process_zero() or strategy == "end":
            return
        if not self.args.hub_always_push and self.push_in_progress and not self.push_in_progress.is_done():
            return
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        files, step = {file: folder / file for file in self._model_files(folder)}, self.state.global_step
        if strategy in ("checkpoint", "all_checkpoints"):
            target = "last-checkpoint" if strategy == "checkpoint" else f"checkpoint-{step}"
            left_out = (TRAINING_ARGS_NAME, cards.CARD_FILE)
            files |= {f"{target}/{file}": folder / file for file in _files_under(folder) if file not in left_out}
        self._upload(files, False, None, None, f"Training in progress, step {step}")


def _files_under(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def _report_failure(future: Any) -> None:
    if not future.cancelled() and future.exception() is not None:
        logger.error("A push to the Hub failed: %s", future.exception())
