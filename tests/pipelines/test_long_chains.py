"""Long texts are decoded in lanes. The training kernels, which go word by word, are the oracle."""

import numpy as np
import pytest
import torch

import hf_structured as hs
from hf_structured.spaces.chain import recursions
from hf_structured.spaces.chain.recursions import Moves
from hf_structured.tasks.tagging.posterior import Posterior

TAGS = 5
# A last lane that is one word short, whole, and one word long.
LENGTHS = [recursions.LEAD + 7 * recursions.LANE + extra for extra in (0, 1, 2)]


def chain_scores(kind, length):
    rng = np.random.default_rng(length)
    emissions, transitions, start, end = (rng.normal(size=s) for s in [(length, TAGS), (TAGS, TAGS), TAGS, TAGS])
    if kind == "forbidden moves":
        transitions[1:][rng.random((TAGS - 1, TAGS)) < 0.5] = -np.inf
    elif kind == "a tag never reached":
        transitions[:, -1] = start[-1] = -np.inf
    elif kind == "never forgets":
        transitions[~np.eye(TAGS, dtype=bool)] = -np.inf
        emissions /= 30
    elif kind == "forgets in places":
        transitions = 6 * np.eye(TAGS)
        emissions[:300] /= 30
        emissions[300:] *= 8
    elif kind == "huge":
        emissions, transitions = 2000 * emissions, 2000 * transitions
    elif kind == "ties":
        emissions, transitions, start, end = (scores.round() for scores in (emissions, transitions, start, end))
    return emissions, transitions, start, end


def posterior_of(emissions, *moves):
    return Posterior(emissions, Moves(*moves), tuple(map(str, range(TAGS))), "plain")


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize(
    "kind", ["plain", "forbidden moves", "a tag never reached", "never forgets", "forgets in places", "huge", "ties"]
)
def test_paths_and_marginals_agree_with_the_kernels(kind, length, monkeypatch):
    monkeypatch.setattr(recursions, "LANES_AT_ONCE", 3)
    emissions, *moves = chain_scores(kind, length)
    posterior = posterior_of(emissions, *moves)
    chain = hs.LinearChain(torch.from_numpy(emissions)[None], *map(torch.from_numpy, moves))
    k = 1 if kind == "ties" else 4
    assert posterior.best_paths(k).tolist() == chain.topk(k)[0][0].tolist()
    marginals = [posterior.tag_probabilities(np.full(length, tag)) for tag in range(TAGS)]
    np.testing.assert_allclose(np.transpose(marginals), chain.marginals()[0], atol=1e-7)


def test_a_word_that_no_tag_fits_leaves_no_path():
    emissions, *moves = chain_scores("plain", LENGTHS[0])
    emissions[400] = -np.inf
    with pytest.raises(ValueError, match="no legal"):
        posterior_of(emissions, *moves).best_paths(1)
