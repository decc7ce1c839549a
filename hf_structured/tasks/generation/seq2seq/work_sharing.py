"""Hooks that spare the T5 and BART families repeated work. They change no result; other models run without them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from ....models.head import Batch, Head
from ....models.sharding import is_sharded
from ....spaces.outputs import distinct
from ..batch import takes_any_mask
from ..hooks import in_this_thread, is_compiled, recomputes_layers

FAMILIES = ("t5", "mt5", "bart", "mbart", "plbart", "marian", "pegasus", "m2m_100", "blenderbot", "blenderbot-small")
MIN_PACKED_WIDTH = 128
"""The narrower the model, the less the matmuls that packing saves outweigh its copies."""

_CROSS_ATTENTION = ("EncDecAttention", "encoder_attn")
_KEYS_AND_VALUES = ("k", "v", "k_proj", "v_proj")
_PROJECTIONS = (*_KEYS_AND_VALUES, "q", "o", "q_proj", "out_proj")
_FEED_FORWARD_IN, _FEED_FORWARD_OUT = ("wi", "wi_0", "wi_1", "fc1"), ("wo", "fc2")


def has_shortcuts(model: Head) -> bool:
    """Whether a call made now may run under these hooks."""
    config = model.config
    if config.model_type not in FAMILIES or not takes_any_mask(config) or is_sharded(model):
        return False
    return not torch.is_grad_enabled() or not recomputes_layers(model)


def has_dropout(stack: nn.Module) -> bool:
    names = ("p", "dropout", "attention_dropout", "activation_dropout")
    return any(module.training and vars(module).get(name) for module in stack.modules() for name in names)


class SharedKeys:
    """Cross-attention in which each run of `width` hypotheses reads one source's keys and values.

    The hypotheses are folded into the query positions, which attend independently. The decoder is given the
    encoder's states and mask once for each run.
    """

    def __init__(self, width: int = 1) -> None:
        self.width = width

    @contextmanager
    def installed(self, decoder: nn.Module) -> Iterator[None]:
        fold, unfold = in_this_thread(self._fold), in_this_thread(self._unfold)
        with ExitStack() as hooks:
            for name, module in decoder.named_modules():
                if name.endswith(_CROSS_ATTENTION):
                    hooks.enter_context(module.register_forward_pre_hook(fold, with_kwargs=True))
                    hooks.enter_context(module.register_forward_hook(unfold))
            yield

    def _fold(self, _: nn.Module, args: tuple[Tensor, ...], kwargs: Batch) -> tuple[tuple[Tensor, ...], Batch]:
        def folded(hidden: Tensor) -> Tensor:
            return hidden.reshape(len(hidden) // self.width, -1, hidden.shape[-1])

        for name in ("mask", "attention_mask"):
            if kwargs.get(name) is not None:
                kwargs[name] = kwargs[name][:, :, :1]  # the same for every query
        if args:
            return (folded(args[0]), *args[1:]), kwargs
        return args, {**kwargs, "hidden_states": folded(kwargs["hidden_states"])}

    def _unfold(self, _: nn.Module, __: object, output: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        hidden, *rest = output
        return hidden.reshape(len(hidden) * self.width, -1, hidden.shape[-1]), *rest


class Packing:
    """Computes a position-wise layer only where `needed` `[rows, length]`, and once for positions with equal `ids`.

    The other positions get the result of some needed one, which masked attention ignores.
    """

    def __init__(self, needed: Tensor, ids: Tensor | None = None) -> None:
        self.kept = needed.flatten().nonzero()[:, 0]
        places = torch.arange(len(self.kept), device=needed.device)
        if ids is not None:
            first, places = distinct(ids[needed])
            self.kept = self.kept[first]
        self.places = places.new_zeros(needed.numel()).masked_scatter_(needed.flatten(), places)
        self._last = needed, needed  # the latest input, and its packed form
        self.saves_work = 0 < len(self.kept) < 0.9 * len(self.places)

    def pack(self, _: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if args[0] is not self._last[0]:  # queries, keys and values have one input
            self._last = args[0], args[0].flatten(0, 1).index_select(0, self.kept)[None]
        return self._last[1], *args[1:]

    def unpack(self, _: nn.Module, __: object, output: Tensor) -> Tensor:
        return output.squeeze(0).index_select(0, self.places).unflatten(0, self._last[0].shape[:2])


def worth_packing(model: Head) -> bool:
    # Packing adds kernel launches, which is what a GPU's small steps mostly consist of.
    is_able = model.device.type == "cpu" and has_shortcuts(model) and not is_compiled(model)
    return is_able and model.config.d_model >= MIN_PACKED_WIDTH


@contextmanager
def packed(stack: nn.Module, own: Packing | None, source: Packing | None = None) -> Iterator[None]:
    """Pack the linear layers of an encoder or decoder: by `source` those that read the encoder's states."""
    with ExitStack() as hooks:
        for path, module in stack.named_modules():
            parent, _, name = path.rpartition(".")
            packing = source if name in _KEYS_AND_VALUES and parent.endswith(_CROSS_ATTENTION) else own
            if packing is None or not packing.saves_work:
                continue
            if name in _PROJECTIONS or name in _FEED_FORWARD_IN:
                hooks.enter_context(module.register_forward_pre_hook(in_this_thread(packing.pack)))
            if name in _PROJECTIONS or name in _FEED_FORWARD_OUT:
                hooks.enter_context(module.register_forward_hook(in_this_thread(packing.unpack)))
        yield
