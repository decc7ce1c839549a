"""Whole steps on a GPU in bf16, beside stock Transformers and pytorch-crf. `benchmarks.gpu` runs them.

The models have the shapes of bert-base and t5-small, with random weights and random batches, so nothing is downloaded.
Such a decoder never ends an output, and every search runs to its length limit.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module

import torch
import transformers
from accelerate.utils import convert_outputs_to_fp32

import hf_structured as hs
from benchmarks.chain import PEERS
from benchmarks.steps import BEAMS, DECODER_OBJECTIVES, STOCK, TAGGER_OBJECTIVES, Step, adamw, show, sources
from benchmarks.timing import median_seconds, megabytes, milliseconds, peak_bytes

LABELS = ["O", *(f"{prefix}-{kind}" for kind in ("LOC", "MISC", "ORG", "PER") for prefix in "BI")]


@dataclass(frozen=True)
class Setting:
    device: str = "cuda"
    rows: int = 32
    words: int = 128  # of a tagger's row
    tokens: int = 24  # of a source, and of a target
    budget: float = 0.5  # seconds for each function
    rounds: int = 5
    bert: dict = field(default_factory=dict)  # changes to the configurations
    t5: dict = field(default_factory=dict)


class GluedCrf(torch.nn.Module):
    """A stock tagger with pytorch-crf on its logits."""

    def __init__(self, tagger) -> None:
        super().__init__()
        self.tagger, self.crf = tagger, import_module("torchcrf").CRF(len(LABELS), batch_first=True)

    def forward(self, labels, **inputs):
        output = self.tagger(**inputs)
        output.loss = -self.crf(output.logits.float(), labels, inputs["attention_mask"].bool(), "token_mean")
        return output


def in_bf16(model, device: str):
    """As Accelerate prepares it: float32 weights, and `forward` under autocast."""
    model.forward = convert_outputs_to_fp32(torch.autocast(device, torch.bfloat16)(model.forward))
    return model.to(device).train()


def random_batch(labels: torch.Tensor, vocabulary: int, device: str) -> dict:
    ids = torch.randint(2, vocabulary, labels.shape, device=device)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": labels.to(device)}


def compare(title: str, functions: Mapping[str, Callable], batch: Mapping, setting: Setting) -> None:
    """The first function is the baseline."""
    turns = {name: partial(function, batch) for name, function in functions.items()}
    median_seconds(turns, budget=1e-9, rounds=1)  # compiles, and allocates AdamW's state
    peaks = {name: peak_bytes(turn, setting.device) for name, turn in turns.items()}
    seconds = median_seconds(turns, setting.budget, setting.rounds)
    first = next(iter(seconds))
    rows = [
        [name, milliseconds(t), f"{t / seconds[first]:.2f}×", megabytes(peaks[name])] for name, t in seconds.items()
    ]
    show(title, ["", "median", f"against {first}", "peak"], rows, "")


def tagger(setting: Setting) -> None:
    config = partial(transformers.BertConfig, num_labels=len(LABELS), **setting.bert)
    ours = in_bf16(hs.AutoStructuredModelForTokenClassification.from_config(config(), id2label=LABELS), setting.device)
    stock = in_bf16(transformers.BertForTokenClassification(config()), setting.device)
    steps, optimizer = {STOCK: Step(stock, adamw(stock))}, adamw(ours)
    if "pytorch-crf" in PEERS:
        glued = in_bf16(GluedCrf(transformers.BertForTokenClassification(config())), setting.device)
        steps["pytorch-crf"] = Step(glued, adamw(glued))
    steps |= {name: Step(ours, optimizer, None, name, dropout=True) for name in TAGGER_OBJECTIVES}
    outside_or_beginning = (2 * torch.randint(5, (setting.rows, setting.words)) - 1).clamp(min=0)  # legal in any order
    batch = random_batch(outside_or_beginning, ours.config.vocab_size, setting.device)
    compare(f"bert-base, {setting.rows}×{setting.words} tokens, {len(LABELS)} tags", steps, batch, setting)


def decoder(setting: Setting) -> None:
    config = partial(transformers.T5Config, decoder_start_token_id=0, **setting.t5)
    ours = in_bf16(hs.AutoStructuredModelForSeq2SeqLM.from_config(config()), setting.device)
    stock = in_bf16(transformers.T5ForConditionalGeneration(config()), setting.device)
    size, optimizer = ours.config.vocab_size, adamw(ours)
    batch = random_batch(torch.randint(2, size, (setting.rows, setting.tokens)), size, setting.device)
    batch["labels"][:, -1] = ours.config.eos_token_id
    steps = {STOCK: Step(stock, adamw(stock))}
    steps |= {name: Step(ours, optimizer, None, *spec) for name, spec in DECODER_OBJECTIVES.items()}
    compare(f"t5-small, {setting.rows} pairs of {setting.tokens} tokens", steps, batch, setting)
    searches = {"generate": stock.eval().generate, "decode": ours.eval().decode}
    settings = {"num_beams": BEAMS, "max_new_tokens": setting.tokens}
    searches = {
        name: lambda batch, search=search: search(**sources(batch), **settings) for name, search in searches.items()
    }
    with torch.autocast(
        setting.device, torch.bfloat16
    ):  # around the whole search, so that both cast their weights once
        compare(f"t5-small, {BEAMS} beams for {setting.tokens} tokens", searches, batch, setting)
