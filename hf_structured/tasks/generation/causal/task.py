"""The text-generation task."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ....formats.corpus import Corpus, Row
from ....formats.readers.pairs import read_prompts
from ...analysis.findings import finding
from ...base import Answer, Report, lazily
from ...inference.predictor import Option, Record
from ..task import Generator, GeneratorPredictor, keeping_columns
from .examples import WRITTEN, gold_of, references_of, reply_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from ....models.head import Head
    from .collator import PromptCollator
    from .pipeline import CompletionPipeline


class CompletionPredictor(GeneratorPredictor):
    options = GeneratorPredictor.options | {
        "prompt_format": Option("load", str, "chat, or a text with {prompt} in it, in place of the saved format"),
        "chat_template": Option("load", str, "plain or a Jinja template, in place of the tokenizer's"),
        "max_prompt_length": Option("load", int, "longer prompts lose their beginning"),
    }
    keeps_messages = True

    def records(self, pipe: CompletionPipeline, corpus: Corpus, file: Path) -> Iterator[tuple[int, Record]]:
        """A gold reply is scored as the model's template writes it, so its row is given that text."""
        records = super().records(pipe, corpus, file)
        for row in corpus.rows:
            prompt, reply = reply_of(row) or ([], None)
            if reply and reply.keys() & {"tool_calls", "reasoning_content"}:
                _, (ids,) = pipe.collator.encoder.encode(prompt, row, [reply])
                row[WRITTEN] = pipe.collator.written(reply, ids)
        return records


class TextGeneration(Generator):
    name, endings = "text-generation", ("ForCausalLM", "LMHeadModel")
    auto_class = lazily("head:AutoStructuredModelForCausalLM")
    collator: type[PromptCollator] = lazily("collator:PromptCollator")
    pipeline = lazily("pipeline:CompletionPipeline")
    read_file = read_dataset = staticmethod(keeping_columns(read_prompts))
    predictor = CompletionPredictor
    noun, example = "decoder-only language model", "Who was Ada Lovelace?"

    def inputs_of(self, row: Row) -> Row:
        prompt = references_of(row).prompt
        return {"messages" if isinstance(prompt, list) else "source" if "source" in row else "prompt": prompt}

    def gold_answers(self, corpus: Corpus) -> list[Answer]:
        return [gold_of(row)[0] for row in corpus.rows]

    def record_conventions(self, model: Head, tokenizer: PreTrainedTokenizerBase, rows: Iterable[Row]) -> None:
        """The form of a prompt, and the tokens that end a completion. An adapter saves no generation config."""
        from ..batch import listed_ids

        if tokenizer is None:
            return
        collator, first = self.collator(model, tokenizer), next(iter(rows), None)
        encoder = collator.encoder
        try:
            if first is not None and collator.is_text(first):
                model.options["prompt_format"] = encoder.format_for(first)
            turn_end = encoder.turn_end if encoder.has_template else None
        except ValueError:  # the survey reports it, with the row's number
            return
        if encoder.template:
            tokenizer.chat_template = encoder.template
        known = listed_ids(model.generation_config.eos_token_id)
        used = [token for token in dict.fromkeys([*encoder.text_end, turn_end]) if token not in (*known, None)]
        if used:
            model.options["end_tokens"] = list(dict.fromkeys([*(model.options["end_tokens"] or ()), *used]))
            model.generation_config.eos_token_id = known + used

    def words(self, row: Row) -> list[str]:
        prompt = references_of(row).prompt
        return (prompt if isinstance(prompt, str) else " ".join(str(turn["content"]) for turn in prompt)).split()

    def check_fit(self, corpus: Corpus, model: Head, tokenizer: PreTrainedTokenizerBase) -> Report:
        collator = self.collator(model, tokenizer)
        prompts, totals, refusals = [], [], []
        for row in corpus.rows:
            try:
                references, replies = gold_of(row)
                prompt, outputs = collator.encoder.encode(references.prompt, row, replies)
                refusals.append("")
            except ValueError as error:
                prompt, outputs = [], []
                refusals.append(str(error))
            prompts.append(len(prompt))
            totals.append(len(prompt) + max(map(len, outputs), default=1))
        window = collator.limit
        beyond = f"rows whose prompt and completion pass the model's window of {window} tokens, which train refuses"
        cause = next(filter(None, refusals), "")
        return {
            "most_tokens": max(totals),
            "most_prompt_tokens": max(prompts),
            "beyond_window": finding(corpus, beyond, (total > collator.limit for total in totals), window=window),
            "unusable_rows": finding(corpus, f"rows that train refuses. {cause}".strip(". "), refusals),
        }
