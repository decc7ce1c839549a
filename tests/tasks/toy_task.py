"""A task from outside the package: a rating from 0 to 4 for each text, scored by how far it is off."""

import json
from collections import Counter
from pathlib import Path

import torch

import hf_structured as hs
from hf_structured.formats.corpus import Corpus
from hf_structured.models.auto import AutoHead
from hf_structured.models.head import Head, StructuredOutput
from hf_structured.spaces.context import Traits
from hf_structured.tasks import Task
from hf_structured.tasks.collator import Collator
from hf_structured.tasks.pipeline import BatchedPipeline, Encoded


def read_ratings(path, *, target_path=None, rating_key: str = "rating"):
    rows = [json.loads(line) for line in Path(path).read_text().splitlines()]
    return Corpus([{"text": row["text"], "rating": row[rating_key]} for row in rows], [*range(1, len(rows) + 1)])


class RatingHead(Head):
    task, head_name = "rating", "rater"
    stock_auto, our_auto = "AutoModelForSequenceClassification", f"{__name__}.AutoRater"

    @property
    def traits(self):
        return Traits("rater", 5, exact=True, history=False, labels=self.labels)

    def forward(self, labels=None, objective=None, context=None, decoding=None, **inputs):
        logits = self.stock_forward(**inputs).logits
        chain = hs.LinearChain(logits[:, None], logits.new_zeros(5, 5))
        chain.context = self._context(context)
        losses = {} if labels is None else self._losses(chain, labels[:, None], objective, torch.ones_like(labels))
        return StructuredOutput(**losses, decoded=chain.argmax())


class AutoRater(AutoHead):
    heads = (RatingHead,)


class RatingCollator(Collator):
    columns = ("text", "rating")

    def encode(self, row):
        return {**self.tokenizer(row["text"]), **({"labels": row["rating"]} if "rating" in row else {})}


class RatingPipeline(BatchedPipeline):
    def preprocess(self, text):
        return Encoded(text, self.collator.encode({"text": text}))

    def _forward(self, rows):
        return self.model.decode(**self._batch(rows))[:, 0].tolist()

    def postprocess(self, output):
        return {"prediction": output[1]}


class Rating(Task):
    name, gold_key, noun = "rating", "rating", "rater"
    auto_class, collator, pipeline = AutoRater, RatingCollator, RatingPipeline
    read_file = staticmethod(read_ratings)

    def label_options(self, splits, known, options):
        return {"id2label": list("01234")}

    def answer(self, model, tokenizer, ids):
        return ids[0]

    def tallies(self, predicted, gold, scheme):
        return [Counter(off=abs(a - b), rows=1) for a, b in zip(predicted, gold, strict=True)]

    def summary(self, tally, scheme):
        return {"closeness": 1 - tally["off"] / (4 * tally["rows"])}

    def compared_metrics(self, scheme):
        return {"closeness": 100}
