"""Words a second, and the time and memory from a new process to its first answer: exports beside the stock pipeline.

    python benchmarks/serving.py en_ewt-ud-dev.iob2 --tag_column 3 --exports exports

Everything runs on one thread, from the sentences' raw text to scored entities. The model is exported to `float32`
and `int8` in the folder `--exports`, unless those are there already. Memory is read from Linux's /proc.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}

import transformers
from timing import hardware, markdown_table

import hf_structured as hs
from hf_structured.formats.readers.tagged import read_tagged

BATCH_SIZE, ROUNDS = 16, 4
STOCK = 'import transformers; pipe = transformers.pipeline("ner", {!r}, aggregation_strategy="first", device="cpu")'
OURS = 'import hf_structured; pipe = hf_structured.pipeline("ner", {!r}, device="cpu")'
ANSWER = """
pipe("Ada Lovelace visited Paris.")
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], flush=True)
"""


def first_answer(code):
    """Seconds until a new process has answered, and its peak resident bytes by then."""
    began = time.perf_counter()
    command, offline = [sys.executable, "-c", code + ANSWER], os.environ | {"HF_HUB_OFFLINE": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=offline) as process:
        kilobytes = int(process.stdout.readline())
        return time.perf_counter() - began, kilobytes * 1024


def words_a_second(pipes, texts):
    """In batches and one at a time. The pipelines take turns on shares of the texts, so a busy spell hits all alike."""
    seconds = {name: [0.0, 0.0] for name in pipes}
    for first in range(0, len(texts), share := -(-len(texts) // ROUNDS // BATCH_SIZE) * BATCH_SIZE):
        some = texts[first : first + share]
        for name, pipe in pipes.items():
            began = time.perf_counter()
            pipe(some, batch_size=BATCH_SIZE)
            between = time.perf_counter()
            for text in some:
                pipe(text)
            seconds[name][0] += between - began
            seconds[name][1] += time.perf_counter() - between
    words = sum(len(text.split()) for text in texts)
    return {name: [words / spent for spent in both] for name, both in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--tag_column")
    parser.add_argument("--model", default="dslim/bert-base-NER")
    parser.add_argument("--exports", type=Path, default=Path("exports"))
    parser.add_argument("--every", type=int, default=20, help="time one sentence in so many")
    parser.add_argument("--starts", type=int, default=3, help="new processes for each row, of which the median counts")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    programs = {"stock pipeline": STOCK.format(arguments.model)}
    for precision in ("float32", "int8"):
        if not (folder := arguments.exports / precision).exists():
            hs.export(arguments.model, folder, int8=precision == "int8")
        programs[f"export, {precision}"] = OURS.format(str(folder))

    pipes = {}
    for name, code in programs.items():
        exec(code, found := {})
        pipes[name] = found["pipe"]
        pipes[name]("Ada Lovelace visited Paris.")
    rows = read_tagged(arguments.file, arguments.tag_column).rows[:: arguments.every]
    # Ours would sort them itself. Sorted here, the stock pipeline pads no more than ours does.
    texts = sorted((" ".join(row["tokens"]) for row in rows), key=lambda text: len(text.split()))
    speeds, table = words_a_second(pipes, texts), []
    for name, code in programs.items():
        starts = [first_answer(code) for _ in range(arguments.starts)]
        seconds, peak = map(statistics.median, zip(*starts, strict=True))
        rates = zip(speeds[name], speeds["stock pipeline"], strict=True)
        cells = [f"{rate:,.0f} ({rate / stock:.1f}×)" for rate, stock in rates]
        table.append([name, *cells, f"{seconds:.2f} s", f"{peak / 1e6:,.0f} MB"])
    print(markdown_table(["", "words/s in batches", "words/s one at a time", "first answer", "peak memory"], table))
    print(f"\n{len(texts)} sentences. {hardware('transformers', 'onnxruntime')}")


if __name__ == "__main__":
    main()
