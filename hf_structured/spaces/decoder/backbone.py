"""What the decoder's space needs from a model that has already read a batch."""

from typing import Protocol

from torch import Tensor


class DecoderState(Protocol):
    """A cached decoder over some hypotheses; at first, one empty hypothesis for each source."""

    def step(self, tokens: Tensor | None) -> Tensor:
        """Append `tokens` `[hypotheses]` (None at the start) and return the next logits `[hypotheses, vocabulary]`.

        The caller may overwrite them.
        """

    def select(self, parents: Tensor) -> None:
        """Go on with the hypotheses at the indices `parents`, which may repeat."""

    def close(self) -> None: ...


class Backbone(Protocol):
    end_tokens: list[int]
    max_length: int | Tensor  # of an output: for all rows, or `[batch]`

    def start(self) -> DecoderState: ...

    def hidden(self, history: Tensor, withheld: Tensor | None = None) -> Tensor:
        """`[steps, width]`: the state that predicts each unpadded position of `history` `[batch, k, length]`."""

    def project(self, hidden: Tensor) -> Tensor:
        """Logits `[steps, vocabulary]`, in the type that the model computes them in."""

    def ordinary_tokens(self, tokenizer: object) -> Tensor:
        """Boolean `[vocabulary]`: the tokens that are text, not markers or unused rows."""
