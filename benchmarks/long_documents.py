"""CPU time and peak memory of one long synthetic text, from the raw string to scored entities.

    python benchmarks/long_documents.py

The tagger is BERT-tiny with an untrained head, which finds far more entities to score than a trained one would.
"""

import argparse
import random
import time
from functools import partial

import torch
from timing import hardware, markdown_table, megabytes, peak_bytes

import hf_structured as hs
from hf_structured.formats.schemes import label_inventory


def measured(function):
    seconds = []

    def timed():
        began = time.process_time()
        function()
        seconds.append(time.process_time() - began)

    size = peak_bytes(timed)
    return seconds[0], size


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--words", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--training", action="store_true", help="measure a forward and backward pass in its place")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    labels = label_inventory(["LOC", "MISC", "ORG", "PER"], "IOB2")
    model = hs.AutoStructuredModelForTokenClassification.from_pretrained(arguments.model, id2label=labels)
    tagger = hs.pipeline("token-classification", model)
    vocabulary = sorted(word for word in tagger.tokenizer.get_vocab() if word.isascii() and word.isalpha())

    def predict(words):
        assert tagger(" ".join(words))

    def train(words):
        model.train()
        model(**tagger.collator([{"tokens": words, "tags": ["O"] * len(words)}])).loss.backward()

    work, rows = train if arguments.training else predict, []
    work(vocabulary[:1000])  # loads the kernels
    for count in arguments.words:
        seconds, size = measured(partial(work, random.Random(count).choices(vocabulary, k=count)))
        rows.append([f"{count:,}", f"{seconds:.2f} s", f"{seconds / count * 1e6:.0f} µs", megabytes(size)])
    print(markdown_table(["words", "CPU time", "for each word", "peak memory above the model's"], rows))
    print(f"\n{hardware('transformers', 'numba')}")


if __name__ == "__main__":
    main()
