"""The weights that the one-pass head adds to a backbone. All stay in float32, whatever the backbone's type.

Inputs are scaled to unit length, so that `crf_learning_rate` suits any backbone.
"""

import torch
from torch import Tensor, nn
from transformers import initialization

WRITE, COPY, DELETE = range(3)
STATE_GAIN, CONTEXT_GAIN = 0.4, 0.1  # slow down the weights whose many outputs add up in one score


def _parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, dtype=torch.float32))


def _unit(vectors: Tensor) -> Tensor:
    return nn.functional.rms_norm(vectors, vectors.shape[-1:], eps=1e-12)


def _copying_bias(per_token: int) -> Tensor:
    """A written token scores at most 0, so with these gates the untrained head copies its source."""
    spare = [[-6.0, -6.0, 1.0 + distance, 0.0] for distance in reversed(range(per_token - 1))]
    return torch.tensor([*spare, [1.0, 0.0, -3.0, -3.0]])


class Transitions(nn.Module):
    """Low-rank transitions over the vocabulary, which vary with the slot that they enter.

    A label's two factors are projections of its token's embedding, plus a vector for its kind. Unlike a table with
    a row for each token, that carries over to tokens that training never met.
    """

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.left_tokens, self.right_tokens = _parameter(width, rank), _parameter(width, rank)
        self.left_kinds, self.right_kinds = _parameter(3, rank), _parameter(3, rank)
        self.right_context = _parameter(3, 3 * width, rank)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # With one factor at zero, training starts from no transitions; with both, it would stay there.
        initialization.normal_(self.left_tokens, std=0.1)
        initialization.normal_(self.left_kinds, std=self.left_kinds.shape[1] ** -0.5)
        for parameter in (self.right_tokens, self.right_kinds, self.right_context):
            initialization.zeros_(parameter)

    def forward(self, embeddings: Tensor, kinds: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """Both factors `[batch, slots, choices, rank]` of labels with `kinds` `[batch, slots, choices]`."""
        tokens = _unit(embeddings) * embeddings.shape[-1] ** -0.5
        kind = nn.functional.one_hot(kinds, 3).to(tokens.dtype)
        # FSDP's mixed precision hands the weights over in half precision.
        weights = (self.left_tokens, self.left_kinds, self.right_tokens, self.right_context)
        left_tokens, left_kinds, right_tokens, right_context = (weight.to(tokens) for weight in weights)
        by_kind = self.right_kinds + CONTEXT_GAIN * torch.einsum("btf,kfr->btkr", features, right_context)
        by_kind = by_kind.repeat_interleave(kinds.shape[1] // features.shape[1], 1)
        return tokens @ left_tokens + kind @ left_kinds, tokens @ right_tokens + kind @ by_kind


class SlotCRF(nn.Module):
    """Turns what the backbone made of each source token into that token's slots."""

    def __init__(self, width: int, per_token: int, rank: int) -> None:
        super().__init__()
        self.states = _parameter(per_token, 3 * width, width)
        self.gates = _parameter(per_token, 3 * width, 4)
        self.gate_bias = _parameter(per_token, 4)
        self.transitions = Transitions(width, rank) if rank else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        initialization.zeros_(self.states)
        initialization.zeros_(self.gates)
        initialization.copy_(self.gate_bias, _copying_bias(len(self.gates)))

    def restart(self, per_token: int) -> None:
        """Begin anew with this many slots for each token. In place, as an optimizer may hold the parameters."""
        for parameter in self.parameters(recurse=False):
            parameter.data = parameter.new_zeros(per_token, *parameter.shape[1:])
        self.gate_bias.data.copy_(_copying_bias(per_token))

    def forward(self, decoded: Tensor, encoded: Tensor, embedded: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From three views `[batch, tokens, width]` of the source, the slots' states and gates and the features.

        States `[batch, slots, width]` go to the backbone's output layer. Gates `[batch, slots, 2, 2]` hold a and b
        for the source token and for the blank, which each score log(eᵃ + eᵇ · p(source token)).
        """
        features = torch.cat([_unit(decoded), _unit(encoded), _unit(embedded)], 2)
        features = features * features.shape[2] ** -0.5
        scale = STATE_GAIN * decoded.norm(dim=2)[..., None, None] * decoded.shape[2] ** -0.5
        states = decoded[:, :, None] + scale * torch.einsum("btf,sfd->btsd", features, self.states.to(features))
        gates = self.gate_bias + torch.einsum("btf,sfg->btsg", features, self.gates.to(features))
        return states.flatten(1, 2), gates.flatten(1, 2).unflatten(2, (2, 2)), features
