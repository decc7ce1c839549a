"""Make what g2p.yaml trains on: a small Pegasus with new weights, its vocabulary of letters and phones, and the data.

python recipes/g2p.py [--data_dir FOLDER]
"""

import argparse
import csv
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PegasusConfig, PegasusForConditionalGeneration, PreTrainedTokenizerFast, set_seed

from hf_structured.formats.readers.pairs import read_pairs
from hf_structured.formats.splits import Sources

SOURCE = "https://raw.githubusercontent.com/sigmorphon/2021-task1/821bcdece5a47820872215969f275004b0abe80c/data/high"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data_dir", default=SOURCE)
parser.add_argument("--output_dir", type=Path, default=Path("runs/g2p_start"))
args = parser.parse_args()
args.output_dir.mkdir(parents=True, exist_ok=True)

files = Sources("eng_us_train.tsv", "eng_us_dev.tsv", "eng_us_test.tsv", data_dir=args.data_dir)
symbols: set[str] = set()
for split, corpus in files.load(read_pairs, read_pairs, {}).items():
    pairs = [(" ".join(row["source"]), phones) for row in corpus.rows for phones in row["references"]]
    with open(args.output_dir / f"{split}.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("source", "target"), *pairs])
    if split == "train":
        symbols = {symbol for pair in pairs for side in pair for symbol in side.split()}

vocabulary = {symbol: index for index, symbol in enumerate(["<pad>", "</s>", "<unk>", *sorted(symbols)])}
backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
backend.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="</s>", unk_token="<unk>")
tokenizer.save_pretrained(args.output_dir)

# Pegasus has sinusoidal positions and pre-norm layers; from scratch, T5 and BART of this size learn far more slowly.
set_seed(0)
sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 512}
config = PegasusConfig(
    vocab_size=len(vocabulary),
    d_model=128,
    max_position_embeddings=64,
    scale_embedding=True,
    init_std=0.06,
    forced_eos_token_id=None,
    **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
)
PegasusForConditionalGeneration(config).save_pretrained(args.output_dir)
