"""Prompts and their completions as batches."""

from collections.abc import Iterator, Sequence

from transformers import PreTrainedTokenizerBase

from ....formats import chats
from ....formats.corpus import Row
from ....models.head import Batch, Head
from ....spaces.outputs import PAD
from ..collator import GeneratorCollator
from ..configs import decoder_config, end_tokens
from .examples import COLUMNS, gold_of, prompt_column, references_of
from .prompts import PromptEncoder


class PromptCollator(GeneratorCollator):
    """Rows with `prompt` and `completion`, chat `messages`, Alpaca's columns, or `source` and `references`.

    `input_ids` hold the prompt and the completion, and `labels` the completion. Only the mask marks padding, so the
    pad token may be the end token, or missing.
    """

    columns = COLUMNS
    gold_columns = "'completion', last message of the assistant (with a weight above 0), 'output', 'references'"

    def __init__(self, model: Head, tokenizer: PreTrainedTokenizerBase | None) -> None:
        super().__init__(model, tokenizer, decoder_config(model))
        self.pad_id = self.pad_id if 0 <= self.pad_id < self.traits.size else 0
        self.encoder = PromptEncoder(tokenizer, model.options, end_tokens(model))

    def is_text(self, row: Row) -> bool:
        return "input_ids" not in row and super().is_text({self.columns[0]: row[prompt_column(row)]})

    def prompt_features(self, row: Row) -> Row:
        """The row without its completion."""
        ids, _ = self.encoder.encode(references_of(row).prompt, row, [])
        return self._checked(ids, [])

    def _checked(self, prompt: list[int], completion: list[int]) -> Row:
        if len(prompt) + max(len(completion), 1) > self.limit:
            sizes = f"{len(prompt):,} tokens" + (f" and the completion {len(completion):,}" if completion else "")
            raise ValueError(
                f"The prompt has {sizes}, and the model reads {self.limit:,} in all. "
                f"Shorten the row, or set max_prompt_length to cut the prompt's beginning.{self.advice}"
            )
        return {"input_ids": prompt + completion, "attention_mask": [1] * (len(prompt) + len(completion))}

    def encode(self, row: Row) -> Row:
        references, replies = gold_of(row)
        gold = row.get("target") or next(iter(replies), None)
        prompt, outputs = self.encoder.encode(references.prompt, row, [] if gold is None else [gold])
        completion = outputs[0] if outputs else []
        features = self._checked(prompt, completion)
        if completion or self.has_reward:
            references.ids = outputs
            if isinstance(gold, dict):
                references[0] = self.written(gold, completion)
            features |= {"labels": [PAD] * len(prompt) + completion, "references": references}
        return features

    def written(self, reply: chats.Message, ids: list[int]) -> str:
        """A reply as the model's output reads: the template writes its calls and its reasoning."""
        is_plain = not reply.keys() & {"tool_calls", "reasoning_content"}
        return reply["content"] if is_plain else self.tokenizer.decode(ids, skip_special_tokens=True)

    def __call__(self, rows: Sequence[Row]) -> Batch:
        batch = super().__call__(rows)
        for row, references in zip(rows, batch.get("references", ()), strict=False):
            if len(references) > 1 and self.is_text(row):  # here, since a survey would spend most of its time on it
                _, references.ids = self.encoder.encode(references.prompt, row, gold_of(row)[1])
        return batch

    def training_rows(self, row: Row) -> list[Row]:
        """Each answer that is learnt is a row. A reward's columns tell of the last, so it gets only that one."""
        try:
            messages = None if "input_ids" in row or self.has_reward else chats.chat_of(row)
        except ValueError:  # the survey reports it, with the row's number
            return [row]
        if not messages or len(messages) == 1 or messages[-1]["role"] != "assistant":
            return super().training_rows(row)
        answers = chats.answers_in(messages)
        rest = {key: value for key, value in row.items() if key not in ("target", "references", "history")}
        earlier = [{**rest, "messages": messages[: at + 1]} for at in answers[:-1]]
        return earlier + super().training_rows(row) if answers else []

    def _alterations(self, features: Row) -> Iterator[str]:
        if self.encoder.cut and "references" in features and list(features["labels"]).count(PAD) >= self.encoder.cut:
            yield "prompts reach max_prompt_length and are cut there"
