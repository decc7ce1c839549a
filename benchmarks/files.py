"""Time and peak memory of `load_tagged` and of `predict`, each at two sizes, on made-up text.

    python benchmarks/files.py

Each figure is a whole process, imports included. The model is a one-layer BERT with random weights, so that the time
is that of reading, decoding and writing. It needs Linux or macOS.
"""

import argparse
import json
import os
import random
import string
import subprocess
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path

LOAD = "import sys, hf_structured as hs; hs.load_tagged(sys.argv[1])"
MODEL = """
import string, sys, transformers, hf_structured as hs
from timing import hardware
pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(a + b for a in ("", "##") for b in string.ascii_lowercase)]
transformers.BertTokenizer({piece: index for index, piece in enumerate(pieces)}).save_pretrained(sys.argv[1])
sizes = dict(vocab_size=len(pieces), hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=1)
config = transformers.BertConfig(**sizes, id2label=dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"])))
transformers.BertForTokenClassification(config).save_pretrained(sys.argv[1])
print(hardware("transformers", "datasets"))
"""


def sentences():
    """Of 5 to 35 words, drawn by Zipf's law from 50,000; about one word in eight is part of an entity."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 7))) for _ in range(50_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    parts = [["O"]] * 20 + [["B-PER", "I-PER"], ["B-LOC"]]
    while True:
        tags = [tag for part in rng.choices(parts, k=rng.randint(5, 33)) for tag in part]
        yield rng.choices(words, cum_weights=weights, k=len(tags)), tags


WRITERS = {
    "conll": lambda words, tags: "".join(f"{word}\t{tag}\n" for word, tag in zip(words, tags, strict=True)) + "\n",
    "jsonl": lambda words, tags: json.dumps({"tokens": words, "tags": tags}) + "\n",
    "txt": lambda words, tags: " ".join(words) + "\n",
}


def written(folder, kind, megabytes):
    path, size = folder / f"{megabytes}.{kind}", 0
    with path.open("w") as file:
        for count, sentence in enumerate(sentences(), 1):
            if (size := size + file.write(WRITERS[kind](*sentence))) >= megabytes * 1e6:
                return path, count


def measure(what, size, *arguments, fails=False):
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert bool(status) == fails, arguments
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds, busy = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    print(f"| {what} | {size} | {seconds:.1f} s | {busy:.1f} s | {peak / 1e6:.0f} MB |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["load_tagged", "predict"])
    only = parser.parse_args().only
    print("| | input | time | CPU time | peak memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind in ("conll", "jsonl") if only != "predict" else ():
            for megabytes in (3, 31):
                path, count = written(folder, kind, megabytes)
                measure(f"`load_tagged`, {kind}", f"{megabytes} MB, {count:,} sentences", "-c", LOAD, path)
        if only == "load_tagged":
            return
        here = Path(__file__).parent
        machine = subprocess.run(
            [sys.executable, "-c", MODEL, folder / "model"], cwd=here, capture_output=True, check=True
        )
        predict = ["-m", "hf_structured", "predict", folder / "model", "--output", folder / "out.jsonl", "--quiet"]
        for megabytes in (0.4, 4):
            path, count = written(folder, "txt", megabytes)
            measure("`predict`", f"{megabytes} MB, {count:,} lines", *predict, path)
        with (folder / "line.txt").open("w") as file:
            file.writelines("word " * 200_000 for _ in range(100))
        measure("`predict`, refusing", "one line of 100 MB", *predict, folder / "line.txt", fails=True)
        print(f"\n{machine.stdout.decode().strip()}")


if __name__ == "__main__":
    main()
