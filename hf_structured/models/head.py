"""What every head adds to a Transformers task class."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import ModelOutput

from ..messages import check_known
from ..objectives.base import Likelihood, Loss, one_for_each_row
from ..objectives.presets import Presets
from ..spaces.base import Space
from ..spaces.context import Context, Traits
from .adapters import keep_head
from .classes import HEADS
from .compat import require_private_names
from .remote import NOTICE, OpensInTransformers
from .sharding import gather_on_main_device, with_own_modules

for _owner in ("PreTrainedModel", "PreTrainedConfig", "AutoModel"):
    require_private_names(_owner)

Batch = dict[str, Any]
"""The arguments of `forward` for some rows: padded tensors, and lists such as `references`."""

Options = dict[str, Any]
"""Settings by name, as a user or a JSON file gives them: a head's, a reader's or those of `decode`."""

FORMAT_VERSION = 3
TRAINING_RECORDS = ("training", "calibration", "trained_on", "without_layout")
RECORDS = ("format_version", "task", "head", *TRAINING_RECORDS)
"""The entries of `config.structured` that the library writes; the others are the head's options."""

LAYOUT_INPUTS = ("bbox", "xpath_tags_seq")  # on a page, as for LayoutLM and LiLT; in a web page, for MarkupLM


def require_layout(needed: Collection[str], given: Collection[str] = ()) -> None:
    """Without the input that says where each token stands, Transformers puts them all in one place."""
    if name := next((name for name in needed if name not in given), None):
        raise ValueError(
            f"This backbone needs {name}, the place of each token, which text and rows of words do not supply. "
            f"Give tokenized rows with {name} to StructuredTrainer or model.decode, or use a backbone for plain text."
        )


@cache
def _arguments(method: Callable[..., object]) -> tuple[str, ...]:
    return tuple(inspect.signature(method).parameters)[1:]


@dataclass
class StructuredOutput(ModelOutput):
    """What `forward` returns when it is given an `objective` or `decoding`."""

    loss: Tensor | None = None  # per gold token
    losses: Tensor | None = None  # [batch], summed over each sequence
    decoded: Tensor | None = None


class Head(OpensInTransformers):
    """Mixed in ahead of a backbone's own task class, whose config, weights and methods it keeps.

    Search, loss and decoding all run inside one call of `forward`, which is what DDP, FSDP and autocast wrap.
    Besides the backbone's inputs, `forward` takes `objective`, its `context`, and `decoding`, a dict of options.
    """

    task: ClassVar[str]
    head_name: ClassVar[str]  # as the config names it
    has_labels: ClassVar[bool] = True  # whether it chooses among `config.id2label`, and not from the vocabulary
    presets: ClassVar[Presets] = {}
    defaults: ClassVar[Options] = {}  # the options in `config.structured`
    extra_inputs: ClassVar[tuple[str, ...]] = ()
    decoding_options: ClassVar[tuple[str, ...]] = ()  # the arguments of `decode` that are no inputs
    stock_class: ClassVar[type[PreTrainedModel]]
    new_modules: tuple[str, ...] = ()  # those that the loaded checkpoint had no weights for
    peft_task: str | None = None  # saved with an adapter, where PEFT's own Auto class can open it
    joins_outputs = False  # embeds outputs along with the input, and tells the table the `input_places`
    accepts_loss_kwargs = False  # or Trainer would skip dividing by the accumulation steps

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "head_name" in vars(cls):
            HEADS[cls.__name__] = cls

    def __init__(self, config: PreTrainedConfig, *args: object, **kwargs: object) -> None:
        saved = getattr(config, "structured", None) or {}
        given = self.upgraded(saved)
        check_known(f"{self.task} option", given, self.defaults, unlisted=RECORDS)
        records = {"task": self.task, "head": self.head_name, "format_version": FORMAT_VERSION}
        config.structured = self.defaults | given | records
        super().__init__(config, *args, **kwargs)
        self.waive_layout(saved)
        self._keys_to_ignore_on_load_unexpected |= {NOTICE}
        if "format_version" not in given:  # a stock checkpoint: our modules are expected to be new
            self._keys_to_ignore_on_load_missing |= {rf"^{name}\." for name in self.own_modules}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "peft_config":  # PEFT's last change to a model, and so where a head can add its own
            keep_head(self, value)

    @classmethod
    def upgraded(cls, options: Options) -> Options:
        """A saved `config.structured`, with what its format version left unsaid."""
        if options.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise ValueError(
                f"This checkpoint has format version {options['format_version']}, and this release of hf_structured "
                f"reads up to {FORMAT_VERSION}. Upgrade hf_structured."
            )
        return options

    @classmethod
    def opened_by_stock_class(cls) -> None:
        """Called when a stock Auto class asks for this head, perhaps on behalf of a stock pipeline."""

    def adopt_stock_weights(self, device: torch.device) -> None:
        """Give the own modules, still empty, the values with which a stock model's weights serve untrained."""

    @property
    def traits(self) -> Traits:
        raise NotImplementedError

    @property
    def options(self) -> Options:
        return self.config.structured

    @property
    def labels(self) -> tuple[str, ...]:
        id2label = self.config.id2label  # once: a config's attributes are slow to read
        return tuple(str(id2label[index]) for index in range(len(id2label)))

    @property
    def layout_inputs(self) -> tuple[str, ...]:
        """The backbone's inputs that say where each token stands, and that every call must give."""
        if self.options.get("without_layout"):
            return ()
        return tuple(name for name in LAYOUT_INPUTS if name in _arguments(self.stock_class.forward))

    def waive_layout(self, saved: Options) -> None:
        """Formats 1 and 2 ran without layout inputs, and still do, unless they are known to have learnt from them."""
        version = saved.get("format_version", FORMAT_VERSION)
        # In format 2, a tagger that learnt from words recorded their `row_size`, and one of tokenized rows None.
        learnt_layout = version == 2 and "training" in saved and "row_size" in saved and not saved["row_size"]
        if self.layout_inputs and version <= 2 and not learnt_layout:
            self.options["without_layout"] = True

    def count_gold(self, inputs: Batch) -> Tensor:
        """`[batch]`: the gold tokens of each row, which a step's loss is divided by."""
        return (inputs["labels"] != -100).view(len(inputs["labels"]), -1).sum(1)

    def modules_read_directly(self) -> list[torch.nn.Module]:
        """Those whose weights are used outside their own `forward`, so that `device_map` must keep them at hand."""
        return [getattr(self, name) for name in self.own_modules]

    def stock_forward(self, **inputs: object) -> ModelOutput:
        given = [name for name, value in inputs.items() if value is not None]
        if self.training and any(name in given for name in LAYOUT_INPUTS):
            self.options.pop("without_layout", None)
        require_layout(self.layout_inputs, given)
        if self.config.model_type == "canine" and inputs.get("input_ids") is not None:
            return self._padded_forward(inputs, self.config.downsampling_rate)
        return self.stock_class.forward(self, **{**inputs, "return_dict": True})

    def _padded_forward(self, inputs: Batch, shortest: int) -> ModelOutput:
        """For a backbone that pools `shortest` tokens at a time, and fails on fewer."""
        ids = inputs["input_ids"]
        length = ids.shape[1]
        padded = {
            name: torch.nn.functional.pad(value, (0, max(0, shortest - length)))
            for name, value in ({"attention_mask": torch.ones_like(ids)} | inputs).items()
            if isinstance(value, Tensor) and value.shape == ids.shape
        }
        output = self.stock_class.forward(self, **{**inputs, **padded, "return_dict": True})
        if output.logits.dim() == 3:
            output.logits = output.logits[:, :length]
        if output.hidden_states:
            output.hidden_states = tuple(states[:, :length] for states in output.hidden_states)
        return output

    @torch.no_grad()
    def decode(self, *args: object, **inputs: object) -> Tensor:
        """The best output for each row, padded with -100."""
        inputs, decoding = self._decoding_arguments(inputs)
        return self(*args, **inputs, decoding=decoding).decoded

    def _decoding_arguments(self, inputs: Batch) -> tuple[Batch, Options]:
        """The model's inputs, and the decoding options."""
        inputs = {key: value for key, value in inputs.items() if key not in ("references", "answers")}
        decoding = {key: inputs.pop(key) for key in self.decoding_options if key in inputs}
        known = [*self.decoding_options, *_arguments(type(self).forward)]
        # Tokenizers add token_type_ids, whatever the backbone reads.
        check_known("argument of decode:", inputs, known, unlisted=["token_type_ids"])
        return inputs, decoding

    def _losses(self, space: Space, gold: Tensor, objective: Loss | None, counts: Tensor) -> dict[str, Tensor]:
        losses = one_for_each_row((objective or Likelihood())(space, gold), gold)
        return {"loss": losses.sum() / counts.sum().clamp(min=1), "losses": losses}

    def _context(self, context: Context | None) -> Context:
        context = context or Context()
        traits = self.traits
        context.labels, context.scheme = traits.labels, traits.scheme
        return context

    @classmethod
    def is_custom_code(cls) -> bool:
        # Transformers skips an architecture's checkpoint conversions for classes defined outside it.
        return False

    @classmethod
    def from_pretrained(cls, name: str, *args: object, output_loading_info: bool = False, **kwargs: object) -> Any:
        if "device_map" in kwargs:
            kwargs["device_map"] = with_own_modules(kwargs["device_map"], cls.own_modules)
        model, info = super().from_pretrained(name, *args, output_loading_info=True, **kwargs)
        lost = sorted(key for key in info["missing_keys"] if key.split(".")[0] in cls.own_modules)
        if lost:
            raise ValueError(
                f"The config of {name} promises a CRF, but its weights lack {', '.join(lost)}. It was probably saved "
                "by a stock Transformers class. Use the original, or delete 'structured' from its config.json."
            )
        gather_on_main_device(model)
        drawn = {*info["missing_keys"], *(key for key, *_ in info["mismatched_keys"])}
        model.new_modules = tuple(sorted({key.rpartition(".")[0] for key in drawn} - {""}))
        return (model, info) if output_loading_info else model
