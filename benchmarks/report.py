"""How long `evaluate --report` takes on a large file, and a browser to open and to filter its page.

    python -m benchmarks.report runs/first

The model is the tagger of docs/improving.md, and the file holds synthetic sentences of the same kind. The browser's
times need `chromium` on the PATH; they run from the start of loading until the rows are laid out.
"""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import hf_structured as hs
from benchmarks.timing import hardware, markdown_table
from hf_structured.demo.samples import tagged_sentences

CLOCK = """<script>{
  const now = () => (document.body.offsetHeight, Math.round(performance.now())), opened = now();
  kind.value = "all"; search.value = "lisbon"; filter();
  document.title = `${opened} ${now() - opened}`;
}</script></body>"""
FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --dump-dom"


def browser_milliseconds(page):
    timed = page.with_name("timed.html")
    timed.write_text(page.read_text(encoding="utf-8").replace("</body>", CLOCK), encoding="utf-8")
    flags = [*FLAGS.split(), f"--user-data-dir={page.parent / 'browser'}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    dom = subprocess.run(["chromium", *flags, timed.as_uri()], capture_output=True, text=True, check=True).stdout
    return re.search("<title>(.*?)</title>", dom)[1].split()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--sentences", type=int, default=50_000)
    arguments = parser.parse_args()
    hs.pipeline("token-classification", arguments.model)  # the imports are not timed
    with tempfile.TemporaryDirectory() as folder:
        file, page = Path(folder, "dev.conll"), Path(folder, "errors.html")
        file.write_text(tagged_sentences(arguments.sentences, held_out=True))
        began = time.perf_counter()
        hs.evaluate(arguments.model, file, report=page, quiet=True, batch_size=64)
        table = [["evaluate --report", f"{time.perf_counter() - began:.0f} s"]]
        table.append(["the page", f"{page.stat().st_size / 1e6:.1f} MB"])
        if shutil.which("chromium"):
            steps = zip(("opening it", "a new filter"), browser_milliseconds(page), strict=True)
            table += [[name, f"{milliseconds} ms"] for name, milliseconds in steps]
    print(markdown_table([f"{arguments.sentences:,} sentences", ""], table))
    print(hardware("transformers"))


if __name__ == "__main__":
    main()
