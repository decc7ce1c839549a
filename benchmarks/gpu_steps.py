"""Whole steps on a GPU in bf16, beside stock Transformers and pytorch-crf: `python -m benchmarks.gpu_steps`.

The models have the shapes of bert-base and t5-small, with random weights and random batches, so nothing is downloaded.
Such a decoder never ends an output, and every search runs to its length limit.
"""

import sys
from collections.abc import Callable, Mapping
from functools import partial

import torch
import torchcrf
import transformers
from accelerate.utils import convert_outputs_to_fp32

import hf_structured as hs
from benchmarks.steps import BEAMS, DECODER_OBJECTIVES, STOCK, TAGGER_OBJECTIVES, Step, adamw, show, sources
from benchmarks.timing import hardware, median_seconds, megabytes, milliseconds, peak_bytes

DEVICE = "cuda"
ROWS, WORDS, TOKENS = 32, 128, 24
LABELS = ["O", *(f"{prefix}-{kind}" for kind in ("LOC", "MISC", "ORG", "PER") for prefix in "BI")]


class GluedCrf(torch.nn.Module):
    """A stock tagger with pytorch-crf on its logits."""

    def __init__(self, tagger) -> None:
        super().__init__()
        self.tagger, self.crf = tagger, torchcrf.CRF(len(LABELS), batch_first=True)

    def forward(self, labels, **inputs):
        output = self.tagger(**inputs)
        output.loss = -self.crf(output.logits.float(), labels, inputs["attention_mask"].bool(), "token_mean")
        return output


def in_bf16(model):
    """As Accelerate prepares it: float32 weights, and `forward` under autocast."""
    model.forward = convert_outputs_to_fp32(torch.autocast(DEVICE, torch.bfloat16)(model.forward))
    return model.to(DEVICE).train()


def random_batch(length: int, labels: torch.Tensor) -> dict:
    ids = torch.randint(2, 20_000, (ROWS, length), device=DEVICE)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": labels.to(DEVICE)}


def compare(title: str, functions: Mapping[str, Callable], batch: Mapping) -> None:
    """The first function is the baseline."""
    turns = {name: partial(function, batch) for name, function in functions.items()}
    median_seconds(turns, budget=1e-9, rounds=2)  # compiles, and allocates AdamW's state
    peaks = {name: peak_bytes(turn, DEVICE) for name, turn in turns.items()}
    seconds = median_seconds(turns, budget=1.0, rounds=5)
    first = next(iter(seconds))
    rows = [
        [name, milliseconds(t), f"{t / seconds[first]:.2f}×", megabytes(peaks[name])] for name, t in seconds.items()
    ]
    show(title, ["", "median", f"against {first}", "peak"], rows, "")


def tagger() -> None:
    config = partial(transformers.BertConfig, num_labels=len(LABELS))
    ours = in_bf16(hs.AutoStructuredModelForTokenClassification.from_config(config(), id2label=LABELS))
    stock = in_bf16(transformers.BertForTokenClassification(config()))
    glued = in_bf16(GluedCrf(transformers.BertForTokenClassification(config())))
    steps, optimizer = {STOCK: Step(stock, adamw(stock)), "pytorch-crf": Step(glued, adamw(glued))}, adamw(ours)
    steps |= {name: Step(ours, optimizer, None, name, dropout=True) for name in TAGGER_OBJECTIVES}
    outside_or_beginning = (2 * torch.randint(5, (ROWS, WORDS)) - 1).clamp(min=0)  # legal in any order
    compare(f"bert-base, {ROWS}×{WORDS} tokens, {len(LABELS)} tags", steps, random_batch(WORDS, outside_or_beginning))


def decoder() -> None:
    config = partial(transformers.T5Config, decoder_start_token_id=0)
    ours = in_bf16(hs.AutoStructuredModelForSeq2SeqLM.from_config(config()))
    stock = in_bf16(transformers.T5ForConditionalGeneration(config()))
    batch, optimizer = random_batch(TOKENS, torch.randint(2, 20_000, (ROWS, TOKENS))), adamw(ours)
    batch["labels"][:, -1] = ours.config.eos_token_id
    steps = {STOCK: Step(stock, adamw(stock))}
    steps |= {name: Step(ours, optimizer, None, *spec) for name, spec in DECODER_OBJECTIVES.items()}
    compare(f"t5-small, {ROWS} pairs of {TOKENS} tokens", steps, batch)
    searches = {"generate": stock.eval().generate, "decode": ours.eval().decode}
    settings = {"num_beams": BEAMS, "max_new_tokens": TOKENS}
    searches = {
        name: lambda batch, search=search: search(**sources(batch), **settings) for name, search in searches.items()
    }
    with torch.autocast(DEVICE, torch.bfloat16):  # around the whole search, so that both cast their weights once
        compare(f"t5-small, {BEAMS} beams for {TOKENS} tokens", searches, batch)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This needs an NVIDIA GPU. On CPU, run python -m benchmarks.steps.")
    torch.manual_seed(0)
    print(hardware("transformers", "triton"))
    tagger()
    decoder()


if __name__ == "__main__":
    main()
