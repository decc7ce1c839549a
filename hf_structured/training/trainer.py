"""A Trainer that switches from likelihood to a structured objective."""

import logging
import math
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object, recursively_apply
from torch import Tensor, nn
from transformers import DataCollatorForSeq2Seq, DataCollatorForTokenClassification, Trainer
from transformers.trainer_pt_utils import find_batch_size
from transformers.trainer_utils import has_length, unwrap_peft_model

from ..models.head import Head
from ..objectives.base import Likelihood, Loss
from ..spaces.context import Context, Traits
from ..tasks import collator_for, task_of
from ..tasks.collator import ANSWERS, Collator
from .arguments import StructuredTrainingArguments
from .batches import REAL_ROWS, Batches, rows_of, training_rows
from .checkpoints import Checkpoints
from .devices import Devices
from .evaluation import Result, batch_results, mean_loss, task_scores
from .phases import Phases
from .publishing import Publishing
from .switch import Switch

logger = logging.getLogger(__name__)

_PADDERS = (DataCollatorForSeq2Seq, DataCollatorForTokenClassification)  # stock collators that only pad


class StructuredTrainer(Switch, Checkpoints, Batches, Devices, Publishing, Trainer):
    """`Trainer` for the structured heads: likelihood for `mle_steps`, then the objective.

    It takes the stock arguments, and `objective`: an object such as `Hinge()`, or any function
    `(space, gold) -> loss [batch]`. Data sets hold rows of text or tokenized rows. Evaluation decodes.
    """

    loss_is_scaled_for_ga = True
    train_dataset: Any
    _signature_columns: Any

    def __init__(
        self,
        model: Any = None,
        args: StructuredTrainingArguments | None = None,
        data_collator: Any = None,
        *stock_args: Any,
        objective: Loss | None = None,
        **stock_kwargs: Any,
    ) -> None:
        args = args or StructuredTrainingArguments("tmp_trainer")
        if not isinstance(args, StructuredTrainingArguments):
            raise ValueError(f"StructuredTrainer needs StructuredTrainingArguments, not {type(args).__name__}")
        if stock_kwargs.get("compute_loss_func") is not None:
            raise ValueError("compute_loss_func would bypass the structured loss. Pass objective=function instead.")
        if args.metric_for_best_model is None and args.save_strategy == "best":
            args.metric_for_best_model = "loss"  # passes the stock check; the task's metric replaces it below
        super().__init__(model, args, data_collator, *stock_args, **stock_kwargs)
        if not isinstance(self.head, Head):
            raise ValueError("StructuredTrainer needs a model from one of the AutoStructuredModelFor… classes")
        self._refuse_bad_setup()
        if not hasattr(Trainer, "loss_is_scaled_for_ga"):  # Transformers 5.17 reads this flag in its place
            self.model_accepts_loss_kwargs = True
        self.head.config.use_cache = True  # the stock trainer turns it off, and it would be saved that way

        has_tokenizer = self.text_tokenizer is not None
        if self.train_dataset is not None:
            is_readable = has_length(self.train_dataset) and (data_collator is None or type(data_collator) in _PADDERS)
            rows = rows_of(self.train_dataset) if is_readable else ()
            task_of(self.head).record_conventions(self.head, self.text_tokenizer, rows)
        if data_collator is None:
            self.data_collator = collator_for(self.head, self.text_tokenizer)
        self.phases = Phases.from_arguments(args, objective, self._survey_data(), has_tokenizer)
        self._check_switch_settings()
        self._planned_steps = args.max_steps
        if args.max_steps <= 0 and self.train_dataset is not None:
            self._planned_steps = self.set_initial_training_values(args, self.get_train_dataloader())[-1]
        if self._planned_steps > 0:
            self.phases.switch_step(self._planned_steps)  # refuses a switch beyond the run
        if args.metric_for_best_model is not None and not args.metric_was_chosen and not args.prediction_loss_only:
            first_set = f"{next(iter(self.eval_dataset))}_" if isinstance(self.eval_dataset, dict) else ""
            metric = task_of(self.head).main_metric(self.head, has_tokenizer)
            args.metric_for_best_model, args.greater_is_better = first_set + metric, True

        self._micro_step = 0
        self._step_loss = torch.zeros(())
        self._statistics: dict[str, Tensor] = {}
        self._results: list[Result] = []
        self._streamed_rows = 0

    @property
    def head(self) -> Any:
        """The structured model, out of any PEFT or compile wrapper."""
        return unwrap_peft_model(getattr(self.model, "_orig_mod", self.model))

    @property
    def text_tokenizer(self) -> Any:
        source = self.processing_class or getattr(self.data_collator, "tokenizer", None)
        return getattr(source, "tokenizer", source)

    def _survey_data(self) -> Traits:
        """Check every row that can be read ahead, and return the traits of the space that training will see."""
        traits, collator = self.head.traits, self.data_collator
        if type(collator) in _PADDERS:
            collator = collator_for(self.head, self.text_tokenizer)
        if not isinstance(collator, Collator):
            return traits
        if has_length(self.train_dataset):
            self.train_dataset = training_rows(self.train_dataset, collator)
        evaluated = self.eval_dataset.values() if isinstance(self.eval_dataset, dict) else [self.eval_dataset]
        for dataset in filter(has_length, evaluated):
            self._survey("validation", dataset, collator)
        return self._survey("training", self.train_dataset, collator) if has_length(self.train_dataset) else traits

    def _survey(self, name: str, dataset: Any, collator: Collator) -> Traits:
        if len(dataset) == 0:
            raise ValueError(f"The {name} data has no rows")
        try:
            return collator.survey(rows_of(dataset))
        except ValueError as error:
            raise ValueError(f"In the {name} data: {error}") from None

    def _set_signature_columns_if_needed(self) -> None:
        if self._signature_columns is None:
            super()._set_signature_columns_if_needed()
            self._signature_columns += getattr(self.data_collator, "columns", ())  # type: ignore[operator]

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(*args, **kwargs)
        crf = [p for name, p in self.head.named_parameters() if name.startswith("crf.") and p.requires_grad]
        if is_new and crf:
            for group in optimizer.param_groups:
                group["params"] = [p for p in group["params"] if not any(p is own for own in crf)]
            optimizer.add_param_group({"params": crf, "lr": self.args.crf_learning_rate, "weight_decay": 0.0})
        return optimizer

    def _init_training_state(self, max_steps: int, *args: Any, **kwargs: Any) -> Any:
        self.head.options["training"] = self.phases.record(max_steps)
        self._statistics = {}
        return super()._init_training_state(max_steps, *args, **kwargs)

    # One step.

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: torch.device) -> Any:
        """The micro-batches of one step, and their gold tokens summed over all ranks."""
        batches, _ = super().get_batch_samples(self._marking_repeats(epoch_iterator), num_batches, device)
        self._micro_step, self._step_loss = 0, torch.zeros((), device=device)
        if not batches:
            return batches, None
        count = torch.stack([self.head.count_gold(batch)[: batch.get(REAL_ROWS)].sum() for batch in batches]).sum()
        return batches, self.accelerator.reduce(count.to(device), "sum")

    def _context(self, references: Any) -> Context:
        # Seeded by position in the run, so draws differ between ranks and repeat after a resume.
        place = [self.args.seed, self.args.process_index, self.state.global_step, self._micro_step]
        generator = torch.Generator().manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
        progress = self.phases.progress(self.state.global_step, self._max_steps)
        return Context(tokenizer=self.text_tokenizer, references=references, progress=progress, generator=generator)

    @property
    def _max_steps(self) -> int:
        return self.state.max_steps or self._planned_steps

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """The phase's loss summed over the batch, over the gold tokens of the whole step on all ranks."""
        inputs = {key: value for key, value in inputs.items() if key != ANSWERS}
        context, real = self._context(inputs.pop("references", None)), slice(inputs.pop(REAL_ROWS, None))
        objective = self.phases.loss(self.phases.phase(self.state.global_step, self._max_steps))
        output = model(**inputs, objective=objective, context=context, return_dict=True)
        self._micro_step += 1
        for name, values in context.statistics.items():
            total = torch.stack([values[real].sum(), values.new_tensor(len(values[real]))])
            self._statistics[name] = self._statistics.get(name, 0) + total
        loss = output.loss
        if num_items_in_batch is not None:  # gradients are averaged over the ranks, which this undoes
            count = torch.as_tensor(num_items_in_batch).clamp(min=1)
            loss = output.losses[real].sum() * self.accelerator.num_processes / count
            self._step_loss = self._step_loss + loss.detach()
        return (loss, output) if return_outputs else loss

    def _get_grad_norm(self, *args: Any, **kwargs: Any) -> Any:
        """The last call before the update, and so the place to stop one that would ruin the weights."""
        norm = super()._get_grad_norm(*args, **kwargs)
        broken = "loss" if not self.accelerator.reduce(self._step_loss, "sum").isfinite() else None
        # With fp16, an overflow is routine: the scaler skips that update and lowers its scale.
        if not broken and self.accelerator.scaler is None and not math.isfinite(norm.item()):
            broken = "gradient"
        if broken:
            raise FloatingPointError(
                f"The {broken} is not finite at step {self.state.global_step + 1}. Training stopped before that "
                "update, and saved checkpoints are untouched. Try a lower learning rate, or bf16 in place of fp16."
            )
        return norm

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs:
            logs["phase"] = self.phases.phase(self.state.global_step - 1, self._max_steps)
            for name in sorted(self._statistics):
                total, rows = self.accelerator.reduce(self._statistics.pop(name), "sum").tolist()
                logs[name] = total / max(rows, 1)
        super().log(logs, *args, **kwargs)

    # Evaluation.

    @torch.no_grad()
    def _evaluate_batch(
        self, model: nn.Module, inputs: dict[str, Any], decode: bool, **settings: Any
    ) -> tuple[Tensor | None, list[Result]]:
        """The decoded outputs, and a result for each row that has labels."""
        inputs = {key: value for key, value in self._prepare_inputs(inputs).items() if key != REAL_ROWS}
        answers, labels = inputs.pop(ANSWERS, inputs.pop("references", None)), inputs.get("labels")
        settings = {
            "num_beams": self.args.generation_num_beams,
            "max_new_tokens": self.args.generation_max_length,
            **settings,
        }
        if labels is None and "allowed_tags" in inputs:  # with labels, they are part of the gold
            settings["allowed_tags"] = inputs.pop("allowed_tags")
        decoding = {key: value for key, value in settings.items() if key in self.head.decoding_options}
        with self.compute_loss_context_manager():
            output = model(
                **inputs,
                objective=None if labels is None else Likelihood(),
                decoding=decoding if decode else None,
                return_dict=True,
            )
        results = [] if labels is None else batch_results(output, self.head.count_gold(inputs), labels, answers)
        return output.get("decoded"), results

    def prediction_step(
        self, model: nn.Module, inputs: dict[str, Any], prediction_loss_only: bool, ignore_keys: Any = None
    ) -> Any:
        """Decode. The loss is always the head's likelihood, so `eval_loss` means the same in both phases."""
        inputs = self._prepare_inputs(inputs)
        decoded, results = self._evaluate_batch(model, inputs, not prediction_loss_only)
        if REAL_ROWS in inputs:  # a stream, whose repeats Accelerate cannot find
            self._results += gather_object(results[: inputs[REAL_ROWS]])
            real = torch.tensor(gather_object([row < inputs[REAL_ROWS] for row in range(find_batch_size(inputs))]))
            self._streamed_rows += int(real.sum())
            self.gather_function = lambda data: recursively_apply(lambda x: x[real], self.accelerator.gather(data))
        else:
            self._results += self.accelerator.gather_for_metrics(results, use_gather_object=True)
        return None, decoded, inputs.get("labels")

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: Any = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        self._results, self._streamed_rows = [], 0
        # A data loader draws a seed, and training must not depend on when it was evaluated.
        with torch.random.fork_rng(devices=[]):
            # The stock trainer skips predictions when there is no compute_metrics; here the task's scores need them.
            output = super().evaluation_loop(dataloader, description, None, ignore_keys, metric_key_prefix)
        results, self._results = self._results, []
        if results:
            scores = {"loss": mean_loss(results)}
            if not self.args.prediction_loss_only:
                scores |= task_scores(self.head, self.text_tokenizer, results)
            for name, value in scores.items():
                own = output.metrics.setdefault(f"{metric_key_prefix}_{name}", value)
                if name == "accuracy" and not (math.isclose(own, value) or math.isclose(own, 100 * value)):
                    logger.warning(
                        "compute_metrics gives an accuracy of %s, and the decoded outputs have %s. It receives those "
                        "outputs, not logits, so it needs no argmax.",
                        own,
                        value,
                    )
            self._warn_of_collapse(results, "the validation data", metric_key_prefix)
        return output._replace(num_samples=self._streamed_rows or output.num_samples)
