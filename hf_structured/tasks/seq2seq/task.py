"""The sequence-to-sequence task."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ...formats.corpus import Corpus
from ...formats.pairs import pair_rows, read_pairs
from ...formats.prompts import open_pair_rows, read_open_pairs
from ...formats.references import References
from ..base import Report, lazily
from ..findings import finding, input_fit, token_ids, with_examples
from ..generators.rows import columns_of, keeping_columns, reference_texts
from ..generators.task import Generator, GeneratorPredictor
from ..predictor import Option


class Seq2SeqPredictor(GeneratorPredictor):
    options = GeneratorPredictor.options | {
        "source_prefix": Option("load", str, "put before each source, in place of the saved prefix"),
        "max_source_length": Option("load", int, "cut longer sources at this many tokens"),
    }


class Seq2Seq(Generator):
    name, aliases = "seq2seq", ("translation", "summarization", "text2text-generation")
    auto_class = lazily("auto:AutoStructuredModelForSeq2SeqLM")
    collator = lazily("collator:PairCollator")
    pipeline = lazily("pipeline:Seq2SeqPipeline")
    read_file, read_dataset = staticmethod(keeping_columns(read_pairs)), staticmethod(keeping_columns(pair_rows))
    predictor = Seq2SeqPredictor
    noun, hub_name = "sequence-to-sequence model", "text2text-generation"

    def is_built_in(self, config: Any) -> bool:
        return config.is_encoder_decoder

    def judged_by(self, reward: Any) -> Generator:
        task = super().judged_by(reward)
        if reward is not None:
            task.read_file, task.read_dataset = keeping_columns(read_open_pairs), keeping_columns(open_pair_rows)
        return task

    def inputs_of(self, row: Mapping[str, Any]) -> dict[str, Any]:
        return {"source": row["source"]}

    def references_of(self, row: Mapping[str, Any]) -> References:
        return References(reference_texts(row), row["source"], columns_of(row))

    def check_fit(self, corpus: Corpus, model: Any, tokenizer: Any) -> Report:
        from ..generators.batch import NO_LIMIT, position_limit
        from .one_pass.fit import slots_needed

        limit, cut = position_limit(model.config), model.options["max_source_length"]
        window, stated = min(cut or limit, limit), None if limit == NO_LIMIT else limit
        sources = [model.options["source_prefix"] + row["source"] for row in corpus.rows]
        lengths = [len(ids) for ids in token_ids(tokenizer, sources)]
        outcome = "which are cut" if window == cut else "which train refuses without max_source_length"
        words = [*map(self.words, corpus.rows)]
        report = input_fit(corpus, words, tokenizer, lengths, None if window == NO_LIMIT else window, outcome)

        targets = list({text for row in corpus.rows for text in row["references"]})
        encoded = dict(zip(targets, tokenizer(text_target=targets or [""], verbose=False)["input_ids"], strict=False))
        # What matters is what comes back: a tokenizer loses text through its unknown token and through normalising it.
        lost = {
            text: [*(Counter("".join(text.split())) - Counter(self.answer(model, tokenizer, ids)))]
            for text, ids in encoded.items()
        }
        longest = [max((len(encoded[text]) for text in row["references"]), default=0) for row in corpus.rows]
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
