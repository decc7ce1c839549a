"""The outputs of an autoregressive decoder."""

import math
from contextlib import closing
from functools import cached_property

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ...formats.references import References
from ..base import Neighbours, Space, TokenCosts
from ..context import Context, Traits
from ..outputs import PAD, distinct, distinct_outputs, draw, lengths, pack, places_in_runs, same_length, trim
from ..steps import PickAndNormalize, StepScores, at_least_float32, spread_steps
from .beam import Backbone, Beams, beam_search

SELF_NORMALIZATION = 0.1
"""Weight of Σ (log Zₜ)² in a globally normalised decoder's likelihood."""
HELD_CANDIDATES, HELD_IN_HALF_PRECISION = 2, 5
"""The longest list whose logits are kept whole. They then take about the memory of the stock cross-entropy."""


def prefix_ids(history: Tensor) -> Tensor:
    """For `history` `[batch, k, length]`, ids of that shape, equal just where the row and the earlier tokens are."""
    length = history.shape[2]
    # Sorted, the candidates that share a prefix are neighbours.
    ordered, places = distinct_outputs(history[..., :-1])
    is_new = torch.ones_like(ordered)
    is_new[1:] = (ordered[1:] != ordered[:-1]).cumsum(1) > 0
    ids = (is_new.cumsum(0) - 1) * length + torch.arange(length, device=history.device)
    return ids[places].view_as(history)


def search_limits(gold: Tensor, context: Context, normalized: bool) -> Tensor:
    """How long a candidate may grow in training. It depends on the row alone, so batching changes nothing.

    One that is cut pays for running on. A limit near a right output's length would so teach the model to leave out.
    Raw scores get less room, since they can rise with every token, and the search would find only long outputs.
    """
    sizes = lengths(gold)
    for row, texts in enumerate(context.references or ()):
        is_gold = len(texts) == 1 and isinstance(texts, References)  # a tokenized row's may be another text
        if texts and not is_gold and context.tokenizer is not None:
            sizes[row].clamp_(min=max(map(len, context.reference_ids(row))))
    return (2 * sizes if normalized else sizes * 5 // 4) + 3


def has_ended(outputs: Tensor, end_tokens: list[int]) -> Tensor:
    return torch.isin(outputs, outputs.new_tensor(end_tokens)).any(-1)


def self_normalized_likelihood(steps: StepScores) -> Tensor:
    """Cross-entropy with each log Zₜ pulled to zero, so that raw logits can be searched like log-probabilities."""
    picked, log_normalizers = steps
    return (log_normalizers - picked[..., 0] + SELF_NORMALIZATION * log_normalizers.square()).sum(-1)


def _below(count: int, uniforms: Tensor) -> Tensor:
    return (uniforms * count).long().clamp(max=count - 1)


class DecoderSpace(Space):
    """S(Y) is the sum of the tokens' log-probabilities or, unless `traits.normalized`, of their raw logits.

    An output ends with an end token, or at its row's entry in `limits` `[batch]`. With `cuts_short` the limits only
    save time, and an output that reaches one would run on in use.
    """

    def __init__(
        self, backbone: Backbone, traits: Traits, limits: Tensor, context: Context, cuts_short: bool = False
    ) -> None:
        self.backbone, self.cuts_short = backbone, cuts_short
        self.room = torch.as_tensor(backbone.max_length, device=limits.device).expand_as(limits)
        self.limits = limits.minimum(self.room).clamp(min=1)
        self.context = context
        self._traits = traits
        # A gold that will be scored too. It joins the first list, with which it shares prefixes and the backward pass.
        self.waiting: Tensor | None = None
        self._passes: list[tuple[Tensor, StepScores]] = []

    @property
    def traits(self) -> Traits:
        return self._traits

    def runs_on(self, outputs: Tensor, gold: Tensor) -> Tensor:
        """`[batch, k]`: the outputs that have outgrown a gold which ends, and were cut before they did."""
        ends = self.backbone.end_tokens
        is_cut = ~has_ended(outputs, ends) & (lengths(outputs) > lengths(gold)[:, None])
        return is_cut & has_ended(gold, ends)[:, None] & self.cuts_short

    def step_logits(self, history: Tensor, withheld: Tensor | None = None, at: Tensor | None = None) -> Tensor:
        hidden = self.backbone.hidden(history[:, None], withheld)
        return at_least_float32(self.backbone.project(hidden if at is None else hidden[at[history != PAD]]))

    def _forced(self, outputs: Tensor) -> StepScores:
        """Teacher-force `outputs`. Each tensor is run once, so a margin and a likelihood share the gold's pass."""
        for known, steps in self._passes:
            if known is outputs:
                return steps
        if not torch.is_grad_enabled():
            return self._run(outputs)
        gold, self.waiting = self.waiting, None
        if gold is None or outputs.dim() == 2:
            steps = self._run(outputs)
        else:
            both = self._run(torch.cat(same_length(outputs, gold[:, None]), 1))
            steps = StepScores(*(part[:, :-1, : outputs.shape[2]] for part in both))
            self._passes.append((gold, StepScores(*(part[:, -1, : gold.shape[1]] for part in both))))
        self._passes.append((outputs, steps))
        return steps

    def _run(self, outputs: Tensor) -> StepScores:
        listed = trim(outputs if outputs.dim() == 3 else outputs[:, None])
        hidden = self.backbone.hidden(listed)
        if listed.shape[1] == 1:
            picked, log_normalizers = self._pick(hidden, listed[listed != PAD][:, None])
        else:
            picked, log_normalizers = self._pick_listed(hidden, listed)
        return spread_steps(picked, log_normalizers, outputs, outputs[..., None])

    def _pick(self, hidden: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return PickAndNormalize.apply(self.backbone.project(hidden), tokens)

    def _pick_listed(self, hidden: Tensor, listed: Tensor) -> tuple[Tensor, Tensor]:
        """`_pick` for the steps of `listed` `[batch, k, length]`. A long list is projected in k chunks."""
        k, steps = listed.shape[1], listed != PAD
        first, places = distinct(prefix_ids(listed)[steps])
        if not hidden[first[places]].equal(hidden):  # under dropout, equal prefixes lead to different states
            first = places = torch.arange(len(hidden), device=hidden.device)
        # Each state is projected once, and read at the distinct tokens that follow it.
        tokens = listed[steps]
        pairs, pair_of_step = (places * self.traits.size + tokens).unique(return_inverse=True)
        states = pairs // self.traits.size
        columns, width = places_in_runs(states)
        targets = tokens.new_zeros(len(first), width)
        targets[states, columns] = pairs % self.traits.size
        # The number of chunks follows from k alone, since FSDP needs the same calls on every rank.
        held = HELD_IN_HALF_PRECISION if torch.is_autocast_enabled(hidden.device.type) else HELD_CANDIDATES
        chunks = 1 if k <= held else k
        *early, last = zip(hidden[first].tensor_split(chunks), targets.tensor_split(chunks), strict=True)
        # The backward pass starts with the last chunk, and recomputes the logits of the others.
        parts = [*(checkpoint(self._pick, *chunk, use_reentrant=False) for chunk in early), self._pick(*last)]
        picked, log_normalizers = (torch.cat(part) for part in zip(*parts, strict=True))
        return picked[places, columns[pair_of_step], None], log_normalizers[places]

    def log_prob(self, outputs: Tensor) -> Tensor:
        steps = self._forced(outputs)
        return (steps.targets[..., 0] - steps.log_normalizers).sum(-1)

    def score(self, outputs: Tensor) -> Tensor:
        if self.traits.normalized:
            return self.log_prob(outputs)
        picked, log_normalizers = self._forced(outputs)
        return picked[..., 0].masked_fill(log_normalizers.isnan(), torch.nan).sum(-1)  # any token's NaN shows

    def likelihood(self, gold: Tensor) -> Tensor:
        return -self.log_prob(gold) if self.traits.normalized else self_normalized_likelihood(self._forced(gold))

    def search(
        self, k: int, gold: Tensor, costs: TokenCosts | None = None, by_length: bool = False, early_update: bool = False
    ) -> Beams:
        normalized, penalty = self.traits.normalized, float(by_length)
        return beam_search(self.backbone, k, self.limits, normalized, penalty, gold, costs, early_update)

    def beam(
        self, k: int, gold: Tensor, costs: TokenCosts | None = None, normalize_length: bool = False
    ) -> tuple[Tensor, Tensor]:
        return self.search(k, gold, costs, normalize_length)[:2]

    @torch.no_grad()
    def sample(self, k: int) -> Tensor:
        limits = self.limits.repeat_interleave(k)
        outputs = limits.new_full((len(limits), int(limits.max())), PAD)
        uniforms = self.context.uniforms(*outputs.shape, device=outputs.device)
        end_tokens = outputs.new_tensor(self.backbone.end_tokens)
        live = torch.arange(len(outputs), device=outputs.device)
        parents = live // k
        with closing(self.backbone.start()) as state:
            logits = state.step(None)[parents]
            for position in range(outputs.shape[1]):
                tokens = outputs[live, position] = draw(logits, uniforms[live, position])
                going = (~torch.isin(tokens, end_tokens) & (limits[live] > position + 1)).nonzero()[:, 0]
                if not len(going):
                    break
                if position == 0 or len(going) < len(live):
                    state.select(parents[going] if position == 0 else going)
                live, logits = live[going], state.step(tokens[going])
        return trim(outputs).unflatten(0, (-1, k))

    @cached_property
    def _ordinary(self) -> Tensor:
        return self.backbone.ordinary_tokens(self.context.tokenizer)

    @cached_property
    def alternatives(self) -> int:
        return int(self._ordinary.sum()) - 1

    def neighbours(self, gold: Tensor, k: int, costs: TokenCosts) -> Neighbours:
        """For costs that price every replacement alike."""
        return self.edited(gold, k, float(costs(gold.new_tensor(0), gold.new_tensor(1))), keeps_length=True)

    def edited(self, gold: Tensor, k: int, cost: float, keeps_length: bool = False) -> Neighbours:
        """`k` outputs made by edit scripts drawn in proportion to exp(-cost · edits).

        A script keeps or replaces each ordinary token. Unless it `keeps_length`, it may also delete one, and insert
        one before each position. Special tokens stay, and nothing goes before a leading one, such as a start or
        language marker.
        """
        weight, tokens = math.exp(-cost), self._ordinary.nonzero()[:, 0]
        gold = gold[:, None].expand(-1, k, -1)
        editable = self._ordinary[gold.clamp(min=0)] & (gold != PAD)
        choice, replacement, gap, insertion = self.context.uniforms(4, *gold.shape, device=gold.device)
        total = 1 + weight * (len(tokens) - keeps_length)  # keep, delete or replace; likewise none or one insertion
        edited, opens = editable & (choice >= 1 / total), torch.zeros_like(editable)
        offset = 1 + _below(len(tokens) - 1, replacement)
        outputs = tokens[(torch.searchsorted(tokens, gold.contiguous()) + offset) % len(tokens)].where(edited, gold)
        if not keeps_length:
            opens = editable | (torch.nn.functional.pad(editable, (1, -1)) & (gold != PAD))
            inserted = tokens[_below(len(tokens), insertion)].where(opens & (gap >= 1 / total), PAD)
            kept = outputs.masked_fill(edited & (choice < (1 + weight) / total), PAD)
            woven = torch.stack([inserted, kept], -1).flatten(2)
            outputs = pack(woven, woven != PAD)
        edits = edited.sum(-1) + (opens & (gap >= 1 / total)).sum(-1)
        beyond = torch.arange(outputs.shape[-1], device=gold.device) >= self.room[:, None, None]
        log_probs = torch.xlogy(edits, weight) - (editable.sum(-1) + opens.sum(-1)) * math.log(total)
        return Neighbours(outputs if keeps_length else trim(outputs.masked_fill(beyond, PAD)), log_probs, edits)

    @staticmethod
    def best_next(history: Tensor, gold: Tensor) -> Tensor:
        """The next tokens that keep the edit distance to `gold` least (Sabour et al. 2019).

        They are the tokens gold[j] for which the distance from the history so far to gold[:j] is least.
        """
        columns = torch.arange(gold.shape[1], device=gold.device)
        distances = columns.expand_as(gold)
        optimal = []
        for token in history.unbind(1):
            reachable = distances.masked_fill(gold == PAD, torch.iinfo(torch.long).max)
            optimal.append(gold.where((reachable == reachable.amin(1, keepdim=True)) & (token != PAD)[:, None], PAD))
            onward = distances + 1
            onward[:, 1:] = onward[:, 1:].minimum(distances[:, :-1] + (gold[:, :-1] != token[:, None]))
            distances = (onward - columns).cummin(1).values + columns
        tokens = torch.stack(optimal, 1).sort(descending=True).values
        tokens[..., 1:] = tokens[..., 1:].masked_fill(tokens[..., 1:] == tokens[..., :-1], PAD)
        return tokens
