"""The weights that the one-pass head adds to a backbone, and the scored slots and lattices that they make of a batch.

The weights stay in float32, whatever the backbone's type. Their inputs are scaled to unit length, so that
`crf_learning_rate` suits any backbone.
"""

from math import inf

import torch
from torch import Tensor, nn
from transformers import initialization

from ....spaces.context import Context
from ....spaces.lattice.space import Choices, Lattice, connect, own_slots, place
from ....spaces.outputs import PAD
from ....spaces.steps import at_least_float32
from ..batch import additive_mask, takes_any_mask
from ..hooks import without_projection
from ..seq2seq.encoded import EncodedBatch

WRITE, COPY, DELETE = range(3)
STATE_GAIN, CONTEXT_GAIN = 0.4, 0.1  # slow down the weights whose many outputs add up in one score
SLOTS_AT_ONCE = 512  # bounds the memory of logits over the whole vocabulary
COPY_BONUS = 4.0  # in placing a target, keeps an unchanged token in its own slot while the scores are still poor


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


def decoder_states(batch: EncodedBatch, source: Tensor, mask: Tensor, bidirectional: bool) -> Tensor:
    """What the output layer reads when the decoder is fed the source as though it were its own output so far.

    The state at a token then predicts that token or what should stand there, as it did in pre-training.
    """
    shifted = nn.functional.pad(source, (1, -1), value=batch.start_token)
    inputs = {"decoder_input_ids": shifted, "use_cache": False, **batch.sources(None)}
    if bidirectional:
        if not takes_any_mask(batch.model.config):
            raise ValueError("bidirectional=True needs attn_implementation='sdpa' or 'eager'")
        visible = additive_mask(mask[:, None], batch.states.dtype)
        inputs["decoder_attention_mask"] = visible.expand(-1, -1, mask.shape[1], -1)
    return without_projection(batch.model, inputs)[0]


class ScoredSlots:
    """The slots of a batch, each with its source token, the blank and its best other tokens.

    Nothing here reads a label before `with_gold`, which leaves the object as it was. A token's score is its
    log-probability among the slot's candidate tokens, so the backward pass never touches the rest of the vocabulary.
    """

    def __init__(self, batch: EncodedBatch, source: Tensor, mask: Tensor, decoded: Tensor, context: Context) -> None:
        model = batch.model
        self.context, self.ordinary = context, batch.ordinary_tokens(context.tokenizer)[:-1]
        self.per_token, self.transitions = model.options["slots_per_token"], model.crf.transitions
        output_layer = model.get_output_embeddings()
        self.weight, self.blank = output_layer.weight, len(output_layer.weight)
        self.bias = getattr(model, "final_logits_bias", output_layer.bias)
        self.source, self.live = (part.repeat_interleave(self.per_token, 1) for part in (source, mask))

        embedded = self._embed(source)
        self.states, gates, self.features = model.crf(*map(at_least_float32, (decoded, batch.states)), embedded)
        others = self._best_tokens(min(model.options["candidates"], self.blank - 1))
        own = embedded.repeat_interleave(self.per_token, 1)[:, :, None]
        embeddings = torch.cat([own, own, self._embed(others)], 2)  # the blank stands for the token that it deletes
        tokens = torch.cat([self.source[..., None].expand(-1, -1, 2), others], 2)
        logits = self._logits(tokens, embeddings)
        self.normalizer = logits[..., 1:].logsumexp(2, keepdim=True)
        log_probs = logits - self.normalizer
        gated = torch.logaddexp(gates[..., 0], gates[..., 1] + log_probs[..., :2])
        labels = tokens.index_fill(2, tokens.new_tensor([1]), self.blank)
        self.choices = self._choices(labels, torch.cat([gated, log_probs[..., 2:]], 2), embeddings)

    def _embed(self, tokens: Tensor) -> Tensor:
        return at_least_float32(nn.functional.embedding(tokens, self.weight))

    def _biased(self, logits: Tensor, tokens: Tensor) -> Tensor:
        return logits if self.bias is None else logits + self.bias.flatten()[tokens]

    def _logits(self, tokens: Tensor, embeddings: Tensor) -> Tensor:
        return self._biased((embeddings @ self.states[..., None])[..., 0], tokens)

    @torch.no_grad()
    def _best_tokens(self, count: int) -> Tensor:
        """`[batch, slots, count]`, without each slot's source token. Padding is not projected."""
        best, bias = [], None if self.bias is None else self.bias.flatten().to(self.weight.dtype)
        chunks = (part[self.live].split(SLOTS_AT_ONCE) for part in (self.states, self.source))
        for states, source in zip(*chunks, strict=True):
            logits = nn.functional.linear(states.to(self.weight.dtype), self.weight, bias)
            best.append(logits.scatter_(1, source[:, None], -inf).topk(count).indices)
        return self.source.new_zeros(*self.live.shape, count).index_put_((self.live,), torch.cat(best))

    def _choices(self, labels: Tensor, emissions: Tensor, embeddings: Tensor) -> Choices:
        if self.transitions is None:
            return Choices(labels, emissions, embeddings[..., :0], embeddings[..., :0])
        kinds = torch.where(labels == self.blank, DELETE, torch.where(labels == self.source[..., None], COPY, WRITE))
        return Choices(labels, emissions, *self.transitions(embeddings, kinds, self.features))

    def _lattice(self, choices: Choices, live: Tensor) -> Lattice:
        parts = connect(choices, live, self.per_token, self.blank)
        return Lattice(*parts, self.ordinary, self.choices.labels.shape[2] - 1, self.context)

    def lattice(self) -> Lattice:
        return self._lattice(self.choices, self.live)

    @torch.no_grad()
    def _gains(self, targets: Tensor) -> Tensor:
        """`[batch, slots, length]`: how much more each target token scores in each slot than the blank does."""
        tokens = targets.clamp(min=0)
        written = self._biased(self.states @ self._embed(tokens).mT, tokens[:, None]) - self.normalizer
        bonus = COPY_BONUS * own_slots(self.live.shape[1], self.per_token, tokens.device)[:, None]
        copied, blank = self.choices.emissions[..., :2].split(1, 2)
        return written.where(tokens[:, None] != self.source[..., None], copied + bonus) - blank

    def with_gold(self, targets: Tensor) -> tuple[Lattice, Tensor]:
        """The gold `[batch, slots]`, which is the best placement of `targets`, and a lattice that holds it.

        The targets must fit. A row without one gets no slots, and so no loss.
        """
        live = self.live & (targets != PAD).any(1, keepdim=True)
        gold = place(targets, self._gains(targets), live, self.blank)
        listed = (self.choices.labels == gold[..., None]).any(2, keepdim=True)
        tokens = gold[..., None].clamp(min=0).masked_fill(listed, 0)
        embeddings = self._embed(tokens)
        emissions = (self._logits(tokens, embeddings) - self.normalizer).masked_fill(listed, -inf)
        pairs = zip(self.choices, self._choices(tokens, emissions, embeddings), strict=True)
        return self._lattice(Choices(*(torch.cat(pair, 2) for pair in pairs)), live), gold
