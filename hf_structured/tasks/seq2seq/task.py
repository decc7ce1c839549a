"""The sequence-to-sequence task."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...formats.corpus import Corpus
from ...formats.pairs import pair_rows, read_pairs
from ..base import Report, Task, lazily
from ..findings import finding, input_fit, token_ids, with_examples
from ..predictor import Option, Predictor, Record
from ..scores import Scores, Tally
from .scores import text_summary, text_tallies


class Seq2SeqPredictor(Predictor):
    options = Predictor.options | {
        "source_column": Option("input", int | str, "the sources, by name or counted from 1"),
        "target_column": Option("gold", int | str, "the references"),
        "source_prefix": Option("load", str, "put before each source, in place of the saved prefix"),
        "max_source_length": Option("load", int, "cut longer sources at this many tokens"),
        "num_beams": Option("decode", int, "default: the model's, or 4"),
        "max_new_tokens": Option("decode", int, "default: the model's, or twice the source's and 32 more"),
        "length_penalty": Option("decode", float, "a beam's score is divided by its length to this power"),
    }

    def record(self, pipe: Any, output: Any, row: Record) -> Record:
        return {"source": row["source"], "prediction": pipe.postprocess(output)["generated_text"]}


class Seq2Seq(Task):
    name, aliases = "seq2seq", ("translation", "summarization", "text2text-generation")
    auto_class = lazily("auto:AutoStructuredModelForSeq2SeqLM")
    collator = lazily("collator:PairCollator")
    pipeline = lazily("pipeline:Seq2SeqPipeline")
    read_file, read_dataset = staticmethod(read_pairs), staticmethod(pair_rows)
    predictor = Seq2SeqPredictor
    input_key, gold_key = "source", "references"
    needs_tokenizer = ("bleu", "chrf")  # the other two still hold without text, counted in tokens
    noun, hub_name = "sequence-to-sequence model", "text2text-generation"

    def card_note(self, model: Any) -> str | None:
        if model.traits.exact or model.traits.normalized:
            return None
        return "This model scores outputs by raw logits, which the stock `generate` does not search by."

    def is_built_in(self, config: Any) -> bool:
        return config.is_encoder_decoder

    def answer(self, model: Any, tokenizer: Any, ids: list[int]) -> str:
        return " ".join(map(str, ids)) if tokenizer is None else tokenizer.decode(ids, skip_special_tokens=True)

    def gold_answer(self, model: Any, tokenizer: Any, ids: list[int], predicted: list[int]) -> list[str]:
        return [self.answer(model, tokenizer, ids)]

    def tallies(self, predicted: Sequence[str], gold: Sequence[Sequence[str]], scheme: str) -> list[Tally]:
        return text_tallies(predicted, gold)

    def summary(self, tally: Tally, scheme: str) -> Scores:
        return text_summary(tally)

    def compared_metrics(self, scheme: str) -> dict[str, float]:
        return {"bleu": 1, "exact_match": 100, "chrf": 1}

    def main_metric(self, model: Any, has_tokenizer: bool) -> str:
        return "chrf" if has_tokenizer else "exact_match"  # BLEU is 0 for outputs of under four words

    def describe(self, corpus: Corpus) -> Report:
        return {"references": sum(len(row["references"]) for row in corpus.rows)}

    def check_fit(self, corpus: Corpus, model: Any, tokenizer: Any) -> Report:
        from .encoded import NO_LIMIT, position_limit
        from .one_pass.fit import slots_needed

        limit, cut = position_limit(model.config), model.options["max_source_length"]
        window, stated = min(cut or limit, limit), None if limit == NO_LIMIT else limit
        sources = [model.options["source_prefix"] + row["source"] for row in corpus.rows]
        lengths = [len(ids) for ids in token_ids(tokenizer, sources)]
        outcome = "which are cut" if window == cut else "which train refuses without max_source_length"
        words = [*map(self.words, corpus.rows)]
        report = input_fit(corpus, words, tokenizer, lengths, None if window == NO_LIMIT else window, outcome)

        targets = list({text for row in corpus.rows for text in row["references"]})
        encoded = dict(zip(targets, tokenizer(text_target=targets, verbose=False)["input_ids"], strict=True))
        # What matters is what comes back: a tokenizer loses text through its unknown token and through normalising it.
        lost = {
            text: [*(Counter("".join(text.split())) - Counter(self.answer(model, tokenizer, ids)))]
            for text, ids in encoded.items()
        }
        longest = [max(len(encoded[text]) for text in row["references"]) for row in corpus.rows]
        faults = [[character for text in row["references"] for character in lost[text]] for row in corpus.rows]
        text = f"rows with a target beyond the {limit} tokens that the model writes, which train refuses"
        report |= {
            "most_target_tokens": max(longest),
            "targets_beyond_limit": finding(corpus, text, (n > limit for n in longest), limit=stated),
            "unwritable_targets": with_examples(corpus, "rows with a target that the tokenizer cannot write", faults),
        }
        if slots := model.slots_per_token:
            unfit = (slots_needed(min(n, window), target) > slots for n, target in zip(lengths, longest, strict=True))
            text = f"rows with a target too long for slots_per_token={slots}, which have no loss"
            report["targets_beyond_slots"] = finding(corpus, text, unfit, slots_per_token=slots)
        return report
