"""Entity F1 of an existing tagger, not retrained: the stock pipeline, word-level argmax and constrained Viterbi.

    python benchmarks/existing_tagger.py en_ewt-ud-dev.iob2 --tag_column 3

All rows read the same words and the same logits, so they differ only in decoding. An entity is right if its type and
both character offsets are. Predicted types that the file never uses, such as MISC, are left out.
"""

import argparse
import statistics
import types

import torch
import transformers
from timing import hardware, markdown_table

import hf_structured as hs
from hf_structured.formats.readers.tagged import read_tagged
from hf_structured.formats.schemes import illegal_positions, read_spans
from hf_structured.formats.text.words import join_words


def entities_of(words, tags, scheme):
    offsets = join_words(words, " ").offsets
    return [
        {"entity_group": label, "start": offsets[start][0], "end": offsets[end - 1][1]}
        for label, start, end in read_spans(tags, scheme)
    ]


def keyed(rows):
    return {(number, e["entity_group"], e["start"], e["end"]): e for number, row in enumerate(rows) for e in row}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--tag_column")
    parser.add_argument("--model", default="dslim/bert-base-NER")
    parser.add_argument("--limit", type=int, help="use only the first sentences")
    arguments = parser.parse_args()
    rows = read_tagged(arguments.file, arguments.tag_column).rows[: arguments.limit]
    sentences = [row["tokens"] for row in rows]
    gold = keyed(entities_of(row["tokens"], row["tags"], "IOB2") for row in rows)
    gold_types = {key[1] for key in gold}

    stock_model = transformers.AutoModelForTokenClassification.from_pretrained(arguments.model)
    ours = hs.pipeline("token-classification", stock_model)
    logits = {}

    def record(model, positional, inputs, output):
        for ids, mask, row in zip(inputs["input_ids"], inputs["attention_mask"].bool(), output.logits, strict=True):
            logits[tuple(ids[mask].tolist())] = row[mask]

    def replay(self, input_ids, **inputs):
        found = logits.get(tuple(input_ids[0].tolist()))
        return type(self).forward(self, input_ids, **inputs) if found is None else {"logits": found[None]}

    ours.model.register_forward_hook(record, with_kwargs=True)
    constrained = ours(sentences, is_split_into_words=True, batch_size=32)

    stock_model.forward = types.MethodType(replay, stock_model)
    stock = transformers.pipeline("token-classification", stock_model, tokenizer=ours.tokenizer, device="cpu")
    found = {
        f'stock pipeline, `"{strategy}"`': stock(sentences, is_split_into_words=True, aggregation_strategy=strategy)
        for strategy in ("simple", "first", "average", "max")
    }
    labels, scheme, argmax = ours.model.labels, ours.model.scheme, []
    for row in map(ours.encoder, sentences):
        best = logits[tuple(row["input_ids"])][torch.tensor(row["word_mask"]).bool()].argmax(-1)
        argmax.append([labels[tag] for tag in best.tolist()])
    found["word-level argmax"] = [entities_of(*row, scheme) for row in zip(sentences, argmax, strict=True)]
    found["`hs.pipeline`"] = constrained

    table = []
    for name, predictions in found.items():
        kept = {key: entity for key, entity in keyed(predictions).items() if key[1] in gold_types}
        right = len(kept.keys() & gold.keys())
        shares = right / len(kept), right / len(gold), 2 * right / (len(kept) + len(gold))
        scores = [float(entity["score"]) for entity in kept.values() if "score" in entity]
        mean_score = f"{100 * statistics.mean(scores):.1f}" if scores else "–"
        table.append([name, *(f"{100 * share:.1f}" for share in shares), mean_score])
    print(markdown_table(["decoding", "precision", "recall", "F1", "mean `score`, %"], table))
    illegal = sum(bool(illegal_positions(tags, scheme)) for tags in argmax)
    print(f"\n{len(rows)} sentences, {len(gold)} entities. The argmax breaks {scheme} in {illegal} sentences.")
    print(hardware("transformers"))


if __name__ == "__main__":
    main()
