"""Whole training steps and beam search beside stock Transformers: `python -m benchmarks.steps --corpora FOLDER`.

A step is forward, backward and fused AdamW, at a learning rate of zero so that every objective meets the same
weights. All contestants take turns on the same random batches of 16, after their answers have been compared.
"""

import argparse
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import transformers
from transformers.modeling_outputs import TokenClassifierOutput

import hf_structured as hs
from benchmarks.timing import hardware, markdown_table, median_seconds, megabytes, milliseconds, peak_bytes
from hf_structured.objectives.base import Likelihood, Mixture
from hf_structured.objectives.presets import resolve
from hf_structured.spaces.context import Context
from hf_structured.spaces.decoder.space import DecoderSpace
from hf_structured.spaces.outputs import to_lists
from hf_structured.tasks import collator_for
from hf_structured.tasks.generation.seq2seq.encoded import EncodedBatch
from hf_structured.training.callbacks.switch import dropout_sites, without_dropout

BATCH, BEAMS, MAX_NEW_TOKENS = 16, 4, 96
TAGGERS = {"BERT-tiny": "google/bert_uncased_L-2_H-128_A-2", "DistilBERT": "distilbert/distilbert-base-cased"}
TAGGER_OBJECTIVES = ["mle", "perceptron", "hinge", "softmax_margin", "minimum_risk", "raml"]
TRANSLATOR, PREFIX = "google-t5/t5-small", "translate English to German: "
DECODER_OBJECTIVES = {
    "mle": ("mle", {}),
    "hinge": ("hinge", {}),
    "perceptron": ("perceptron", {}),
    "minimum_risk": ("minimum_risk", {}),
    "scheduled sampling": ("teacher_forcing", {"roll_in": "scheduled_sampling"}),
    "raml": ("raml", {}),
}
STOCK, STAGES = "stock", ["encoder", "search", "scoring and costs", "backward", "AdamW"]


class Step:
    """One optimizer step on a batch, as a stock model takes it or, given `objective`, as `StructuredTrainer` would."""

    def __init__(self, model, optimizer, tokenizer=None, objective=None, settings=None, dropout=None) -> None:
        self.model, self.optimizer, self.tokenizer, self.loss = model, optimizer, tokenizer, None
        if objective is not None:
            chosen, weight = resolve(objective, settings or {}, model.traits)
            self.loss = Mixture(chosen, weight) if weight else chosen
            dropout = not chosen.compares_outputs if dropout is None else dropout
        self.silenced = dropout_sites(model) if dropout is False else []
        self.seconds: Counter[str] = Counter()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - began

    def __call__(self, batch: Mapping) -> None:
        inputs = {key: value for key, value in batch.items() if key not in ("references", "word_mask")}
        if self.loss is not None:
            context = Context(tokenizer=self.tokenizer, references=batch.get("references"))
            inputs |= {key: batch[key] for key in batch.keys() & {"word_mask"}}
            inputs |= {"objective": self.loss, "context": context}
        with without_dropout(self.silenced):
            with self.stage("forward"):
                loss = self.model(**inputs).loss
            with self.stage("backward"):
                loss.backward()
        with self.stage("AdamW"):
            self.optimizer.step()
            self.optimizer.zero_grad()

    def profiled(self, batch: Mapping) -> None:
        """A seq2seq step that also times the encoder and the search inside the forward pass."""
        with (
            mock.patch.object(EncodedBatch, "__init__", self.stage("encoder")(EncodedBatch.__init__)),
            mock.patch.object(DecoderSpace, "beam", self.stage("search")(DecoderSpace.beam)),
        ):
            self(batch)

    def shares(self) -> list[str]:
        seconds = self.seconds.copy()
        seconds["scoring and costs"] = seconds.pop("forward") - seconds["encoder"] - seconds["search"]
        return [f"{seconds[name] / seconds.total():.0%}" if seconds[name] else "–" for name in STAGES]


def adamw(model) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), lr=0.0, fused=True)


def random_batches(rows, model, tokenizer, count: int) -> list[dict]:
    chosen, collate = random.Random(0).sample(range(len(rows)), count * BATCH), collator_for(model, tokenizer)
    return [collate([rows[i] for i in chosen[start : start + BATCH]]) for start in range(0, len(chosen), BATCH)]


def mean_seconds(functions: Mapping[str, Callable], batches: list[dict], rounds: int = 1) -> dict[str, float]:
    """Each function's mean time over the batches; on each batch, the median of `rounds` turns."""
    total: Counter[str] = Counter()
    for batch in batches:
        turns = {name: partial(function, batch) for name, function in functions.items()}
        total.update(median_seconds(turns, budget=1e-9, rounds=rounds))
    return {name: seconds / len(batches) for name, seconds in total.items()}


def sources(batch: Mapping) -> dict:
    return {key: batch[key] for key in ("input_ids", "attention_mask")}


def show(title: str, header: list[str], rows: list[list], note: str) -> None:
    print(f"\n### {title}\n\n{markdown_table(header, rows)}\n\n{note}", flush=True)


def head_seconds(step: Step, batches: list[dict]) -> float:
    """The time of the loss and its gradient alone, from fixed logits."""

    def head(batch: Mapping) -> None:
        logits = torch.randn(*batch["labels"].shape, step.model.config.num_labels, requires_grad=True)
        vars(step.model)["stock_forward"] = lambda **_: TokenClassifierOutput(logits=logits)
        step.model(**batch, objective=step.loss).loss.backward()
        del step.model.stock_forward

    seconds = mean_seconds({"head": head}, batches, rounds=9)["head"]
    step.optimizer.zero_grad()
    return seconds


def tagger_steps(name: str, rows, count: int, rounds: int) -> None:
    labels = sorted({tag for tags in rows["tags"] for tag in tags})
    tokenizer = transformers.AutoTokenizer.from_pretrained(TAGGERS[name])
    ours = hs.AutoStructuredModelForTokenClassification.from_pretrained(TAGGERS[name], id2label=labels)
    stock = transformers.AutoModelForTokenClassification.from_pretrained(TAGGERS[name], num_labels=len(labels))
    stock.load_state_dict({key: value for key, value in ours.state_dict().items() if not key.startswith("crf.")})
    batches = random_batches(rows, ours, tokenizer, count)
    with torch.no_grad():  # with zero transitions and no constraints, the CRF's likelihood is the stock loss
        gold, words = batches[0]["labels"], batches[0]["word_mask"]
        chain = ours.crf(ours(**sources(batches[0])).logits, words)
        expected = stock(**sources(batches[0]), labels=gold).loss
        torch.testing.assert_close(chain.likelihood(gold).sum() / words.sum(), expected, rtol=1e-4, atol=0)

    steps, optimizer = {STOCK: Step(stock.train(), adamw(stock))}, adamw(ours)
    steps |= {key: Step(ours.train(), optimizer, tokenizer, key, dropout=True) for key in TAGGER_OBJECTIVES}
    heads = {key: head_seconds(steps[key], batches) for key in TAGGER_OBJECTIVES}  # also loads the kernels
    mean_seconds({key: steps[key] for key in (STOCK, "mle")}, batches[:1])
    seconds = mean_seconds(steps, batches, rounds)
    table = [
        [key, milliseconds(taken), f"{taken / seconds[STOCK]:.2f}×"]
        + (["–", "–"] if key == STOCK else [milliseconds(heads[key]), f"{heads[key] / seconds[STOCK]:.1%}"])
        for key, taken in seconds.items()
    ]
    show(
        f"A tagger's step: {name}, WNUT-17, {len(labels)} tags",
        ["objective", "step", "against stock", "the head alone", "its share of a stock step"],
        table,
        f"Mean of {count} batches. Dropout is on in every row, as in the trainer.",
    )


class Translation:
    """t5-small twice, as ours and as a stock model, and batches of Multi30k."""

    def __init__(self, folder: Path, count: int) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(TRANSLATOR)
        self.ours = hs.AutoStructuredModelForSeq2SeqLM.from_pretrained(TRANSLATOR, source_prefix=PREFIX)
        self.stock = transformers.AutoModelForSeq2SeqLM.from_pretrained(TRANSLATOR)
        rows = hs.load_pairs(folder / "train.en", folder / "train.de")
        self.batches = random_batches(rows, self.ours, self.tokenizer, count)
        optimizer = adamw(self.ours)
        self.our_step = partial(Step, self.ours, optimizer, self.tokenizer)
        self.stock_step = partial(Step, self.stock, adamw(self.stock))
        with torch.no_grad():
            inputs = {**sources(self.batches[0]), "labels": self.batches[0]["labels"]}
            losses = self.ours(**inputs, objective=Likelihood()).loss, self.stock(**inputs).loss
            torch.testing.assert_close(*losses, rtol=1e-4, atol=0)

    def _start_training(self) -> None:
        self.ours.train(), self.stock.train()
        if not self.stock_step().optimizer.state:  # the first step allocates it
            mean_seconds({STOCK: self.stock_step(), "mle": self.our_step("mle")}, self.batches[:1])

    def steps(self) -> None:
        self._start_training()
        ours = {name: self.our_step(*spec) for name, spec in DECODER_OBJECTIVES.items()}
        functions = {STOCK: self.stock_step(), "stock, no dropout": self.stock_step(dropout=False)}
        seconds = mean_seconds(functions | {name: step.profiled for name, step in ours.items()}, self.batches)
        table = [
            [name, milliseconds(taken), f"{taken / seconds[STOCK]:.2f}×"]
            + (ours[name].shares() if name in ours else ["–"] * len(STAGES))
            for name, taken in seconds.items()
        ]
        show(
            "A t5-small step on Multi30k",
            ["objective", "step", "against stock", *STAGES],
            table,
            f"Mean of {len(self.batches)} batches, with each stage's share. The objectives are the presets: "
            f"those that search use {BEAMS} beams, keep some likelihood, and run without dropout, as in the trainer. "
            "Scheduled sampling is at its final rate. On a CPU our steps skip padding, which the stock step computes.",
        )

    def search(self) -> None:
        self.ours.eval(), self.stock.eval()
        settings, found = {"num_beams": BEAMS, "max_new_tokens": MAX_NEW_TOKENS}, {"decode": [], "generate": []}
        end = self.tokenizer.eos_token_id

        def decode(batch: Mapping) -> None:
            found["decode"] += to_lists(self.ours.decode(**sources(batch), **settings))

        def generate(batch: Mapping) -> None:
            rows = self.stock.generate(**sources(batch), **settings)[:, 1:].tolist()
            found["generate"] += [row[: row.index(end) + 1] if end in row else row for row in rows]

        seconds = mean_seconds({"generate": generate, "decode": decode}, self.batches)
        if found["decode"] != found["generate"]:
            raise AssertionError("decode and generate gave different outputs")
        show(
            f"Beam search: t5-small, {BEAMS} beams",
            ["search", "batch", "speed-up"],
            [[name, milliseconds(taken), f"{seconds['generate'] / taken:.2f}×"] for name, taken in seconds.items()],
            f"Mean of {len(self.batches)} batches. All {len(found['decode'])} outputs are equal.",
        )

    def memory(self) -> None:
        self._start_training()
        batch, table = self.batches[0], []
        steps = {(STOCK, 1): self.stock_step()}
        steps |= {("minimum_risk", k): self.our_step("minimum_risk", {"search": {"k": k}}) for k in (4, 8, 16)}
        for (name, k), step in steps.items():
            peak, logits = peak_bytes(partial(step, batch)), 4 * k * batch["labels"].numel() * self.ours.traits.size
            table.append([name, k, milliseconds(step.seconds.total()), megabytes(peak), megabytes(logits)])
        show(
            "Memory of a t5-small step",
            ["objective", "candidates", "step", "peak", "one batch×candidates×length×vocabulary tensor"],
            table,
            "One batch. The peak is the rise of the resident set: activations and gradients, not weights or AdamW's "
            "state. Cross-entropy over all candidates at once would hold three tensors of the last column's size.",
        )


def main() -> None:
    parts = [*TAGGERS, "steps", "search", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", type=Path, required=True, help="holds wnut17/ and multi30k/")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, help="the last three use t5-small")
    parser.add_argument("--batches", type=int, default=3, help="BERT-tiny takes four times as many")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="for every contestant alike")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(hardware("transformers", "numba"))
    for name, (count, rounds) in {"BERT-tiny": (4 * args.batches, 3), "DistilBERT": (args.batches, 1)}.items():
        if name in args.parts:
            tagger_steps(name, hs.load_tagged(args.corpora / "wnut17" / "wnut17train.conll"), count, rounds)
    if rest := [part for part in args.parts if part not in TAGGERS]:
        translation = Translation(args.corpora / "multi30k", args.batches)
        for part in rest:
            getattr(translation, part)()


if __name__ == "__main__":
    main()
