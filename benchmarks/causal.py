"""A decoder-only model's steps, search and memory: `python -m benchmarks.causal --corpora FOLDER`.

distilgpt2 on E2E, with the list of attributes as the prompt. A step is forward, backward and fused AdamW, at a learning
rate of zero. All contestants take turns on the same random batches, after their answers have been compared.
"""

import argparse
import random
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import transformers

import hf_structured as hs
from benchmarks.steps import Step, adamw, mean_seconds, show
from benchmarks.timing import hardware, megabytes, milliseconds, peak_bytes
from hf_structured.objectives.base import Likelihood
from hf_structured.spaces.outputs import to_lists
from hf_structured.tasks import collator_for
from hf_structured.tasks.generation.causal import prompted

MODEL, BEAMS, NEW_TOKENS = "distilbert/distilgpt2", 4, 24


class Bench:
    def __init__(self, corpora: Path, size: int, count: int, objectives: list[str]) -> None:
        self.objectives = objectives
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        self.model = hs.AutoStructuredModelForCausalLM.from_pretrained(MODEL)
        self.collate = collator_for(self.model, self.tokenizer)
        self.step = partial(Step, self.model, adamw(self.model), self.tokenizer)
        pairs = hs.load_pairs(corpora / "e2e_nlg" / "devset.csv")
        self.rows = random.Random(0).sample([{"source": p["source"], "target": p["references"][0]} for p in pairs], 500)
        self.batches = [self.collate(self.rows[start : start + size]) for start in range(0, size * count, size)]
        with torch.no_grad():
            inputs = {key: value[:2] for key, value in self.batches[0].items() if key != "references"}
            losses = self.model(**inputs, objective=Likelihood()).loss, self.model(**inputs).loss
            torch.testing.assert_close(*losses, rtol=1e-4, atol=0)
        self.model.train()
        self.step("mle")(self.batches[0])  # the first step allocates AdamW's state

    def steps(self) -> None:
        self.model.train()
        steps = {"mle": self.step("mle"), "mle, no dropout": self.step("mle", dropout=False)}
        seconds = mean_seconds(steps | {name: self.step(name) for name in self.objectives}, self.batches)
        bases = seconds["mle"], seconds["mle, no dropout"]
        gold = torch.cat([(batch["labels"] != -100).sum(1) for batch in self.batches]).float()
        whole = torch.cat([batch["attention_mask"].sum(1) for batch in self.batches]).float()
        show(
            "A distilgpt2 step",
            ["objective", "step", "in MLE steps", "in MLE steps without dropout"],
            [
                [name, milliseconds(taken), *(f"{taken / base:.2f}" for base in bases)]
                for name, taken in seconds.items()
            ],
            f"Mean of {len(self.batches)} batches of {len(gold) // len(self.batches)}; prompts have "
            f"{(whole - gold).mean():.0f} tokens and completions {gold.mean():.0f}. The objectives are the presets: "
            f"{BEAMS} beams, some likelihood, no dropout. The model has not learnt to stop, so beams run long.",
        )

    def search(self) -> None:
        self.model.eval()
        self.tokenizer.pad_token, found = self.tokenizer.eos_token, {}
        prompts = [row["source"] + " =" for row in self.rows[: len(self.batches[0]["labels"])]]
        batch = self.tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
        settings = {"num_beams": BEAMS, "max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS}

        def decode(batch: dict) -> None:
            found["decode"] = to_lists(self.model.decode(**batch, **settings))

        def generate(batch: dict) -> None:
            found["generate"] = self.model.generate(**batch, **settings)[:, -NEW_TOKENS:].tolist()

        seconds = mean_seconds({"generate": generate, "decode": decode}, [batch])
        if found["decode"] != found["generate"]:
            raise AssertionError("decode and generate gave different outputs")
        show(
            f"Beam search: {BEAMS} beams, {NEW_TOKENS} new tokens",
            ["search", "batch", "speed-up"],
            [[name, milliseconds(taken), f"{seconds['generate'] / taken:.2f}×"] for name, taken in seconds.items()],
            f"All {len(prompts)} outputs are equal.",
        )

    def memory(self) -> None:
        self.model.train()
        words, table = self.tokenizer(" ".join(row["source"] for row in self.rows[:40]), verbose=False)["input_ids"], []
        gold = self.tokenizer(" The Mill is a pub by the river.")["input_ids"]
        for length in (64, 512):
            batch = self.collate([{"input_ids": words[:length] + gold, "labels": [-100] * length + gold}])

            def peak(name: str, k: int, batch: dict = batch) -> str:
                return megabytes(peak_bytes(partial(self.step(name, {"search": {"k": k}}), batch)))

            row = [length, *(peak(name, k) for name in ("hinge", "minimum_risk") for k in (4, 16))]
            with mock.patch.object(prompted, "FAMILIES", ()):
                table.append([*row, peak("minimum_risk", 4)])
        show(
            "Memory of a step on one row",
            ["prompt", "hinge, 4", "hinge, 16", "risk, 4", "risk, 16", "risk, 4, with a prompt for each candidate"],
            table,
            "The peak is the rise of the resident set: activations and gradients, not weights or AdamW's state.",
        )


def main() -> None:
    parts = ["steps", "search", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", type=Path, required=True, help="holds e2e_nlg/")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--batch_size", type=int, default=8)
    parser.add_argument("--objectives", nargs="+", default=["hinge"], help="those timed beside the likelihood")
    parser.add_argument("--batches", type=int, default=1)
    args = parser.parse_args()
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(hardware("transformers"))
    bench = Bench(args.corpora, args.batch_size, args.batches, args.objectives)
    for part in args.parts:
        getattr(bench, part)()


if __name__ == "__main__":
    main()
