"""Make the pairs of e2e.yaml: restaurant descriptions, each written from a list of attributes.

    python recipes/e2e.py [--data_dir FOLDER] [--output_dir FOLDER]

The data is the E2E challenge's (Novikova et al. 2017; CC BY-SA 4.0). Its dev file gives the training and validation
pairs, split by source so that no source is in both, and its test file the test pairs.
"""

import argparse
import json
import random
from pathlib import Path

from hf_structured.formats.readers.pairs import read_pairs
from hf_structured.formats.splits import Sources

SOURCE = "https://raw.githubusercontent.com/tuetschek/e2e-dataset/ab0d967dd5729ce455ef14ba9ffafc456a335264"
TRAINING_SOURCES = 400  # of the dev file's 547

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--data_dir", default=SOURCE, help="a folder with devset.csv and testset_w_refs.csv")
parser.add_argument("--output_dir", type=Path, default=Path("runs/e2e_pairs"))
args = parser.parse_args()
args.output_dir.mkdir(parents=True, exist_ok=True)

files = Sources("devset.csv", test_file="testset_w_refs.csv", data_dir=args.data_dir).load(read_pairs, read_pairs, {})
seen = files["train"].rows
random.Random(0).shuffle(seen)
splits = {"train": seen[:TRAINING_SOURCES], "validation": seen[TRAINING_SOURCES:], "test": files["test"].rows}
for name, rows in splits.items():
    path = args.output_dir / f"{name}.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    print(f"{len(rows)} sources with {sum(len(row['references']) for row in rows)} references in {path}")
