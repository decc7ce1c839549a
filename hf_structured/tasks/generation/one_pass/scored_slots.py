"""One pass of a backbone over a batch, as scored slots and as lattices."""

from math import inf

import torch
from torch import Tensor, nn

from ....spaces.context import Context
from ....spaces.lattice.slots import Choices, connect, own_slots, place
from ....spaces.lattice.space import Lattice
from ....spaces.outputs import PAD
from ....spaces.steps import at_least_float32
from ..batch import additive_mask
from ..configs import takes_any_mask
from ..hooks import without_projection
from ..seq2seq.encoded import EncodedBatch
from .crf import COPY, DELETE, WRITE

SLOTS_AT_ONCE = 512  # bounds the memory of logits over the whole vocabulary
COPY_BONUS = 4.0  # in placing a target, keeps an unchanged token in its own slot while the scores are still poor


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
        return self._lattice(self.choices.join(self._choices(tokens, emissions, embeddings)), live), gold
