"""A tagger's F1 on a file's sentences, sent singly and joined into longer texts.

python -m benchmarks.joined_sentences MODEL FILE
"""

import argparse
from itertools import islice

import hf_structured as hs
from benchmarks.timing import markdown_table
from hf_structured.formats.schemes import convert
from hf_structured.tasks import TASKS


def f1(pipe, rows: list[dict], joined: int, split_sentences: bool | None) -> str:
    texts = [[word for row in rows[at : at + joined] for word in row["tokens"]] for at in range(0, len(rows), joined)]
    found = pipe(texts, is_split_into_words=True, aggregation_strategy="none", split_sentences=split_sentences)
    tags = (tag for words in found for tag in convert([word["entity"] for word in words], pipe.model.scheme, "IOB2"))
    predicted = [list(islice(tags, len(row["tokens"]))) for row in rows]
    return f"{100 * TASKS[pipe.task].score(predicted, [row['tags'] for row in rows], 'IOB2')['f1']:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file")
    parser.add_argument("--tag_column", type=int)
    args = parser.parse_args()
    pipe, rows = hs.pipeline("token-classification", model=args.model), list(hs.load_tagged(args.file, args.tag_column))
    table = [
        [name, *(f1(pipe, rows, joined, split) for joined in (1, 10, 100))]
        for name, split in (("default", None), ("split_sentences=False", False))
    ]
    print(markdown_table(["", "singly", "ten", "a hundred"], table))


if __name__ == "__main__":
    main()
