"""Entity F1 of a tagger on a corpus's own words, and on the same sentences as raw text under each way of splitting it.

    python benchmarks/raw_text.py en_ewt-ud-dev.iob2

The file needs `# text =` comments. An entity is right if its type and both character offsets are. Predicted types that
the file never uses, such as MISC, are left out. "learnt" is the convention that training on the file would record.
"""

import argparse

import numpy as np
from timing import hardware, markdown_table

import hf_structured as hs
from hf_structured.formats.readers.tagged import read_tagged
from hf_structured.formats.schemes import read_spans
from hf_structured.formats.text.conventions import word_splitting
from hf_structured.formats.text.words import Words, find_words, split_text


def cached(token_scores, known):
    """Most sentences have the same sub-words however they are split, so the backbone reads each once."""

    def scores(input_ids, attention_mask):
        keys = [ids[mask.astype(bool)].tobytes() for ids, mask in zip(input_ids, attention_mask, strict=True)]
        if new := [index for index, key in enumerate(keys) if key not in known]:
            found = token_scores(input_ids=input_ids[new], attention_mask=attention_mask[new])
            for index, row in zip(new, found, strict=True):
                known[keys[index]] = row[: attention_mask[index].sum()]
        return np.stack([np.pad(known[key], ((0, input_ids.shape[1] - len(known[key])), (0, 0))) for key in keys])

    return scores


def main(known):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--model", default="dslim/bert-base-NER")
    arguments = parser.parse_args()
    corpus = read_tagged(arguments.file)
    texts = [fields["text"] for fields in corpus.fields]
    own = [Words(text, find_words(text, row["tokens"])) for text, row in zip(texts, corpus.rows, strict=True)]
    kept = [index for index, words in enumerate(own) if words.offsets]
    own, rows = [own[index] for index in kept], [corpus.rows[index] for index in kept]
    gold = {
        (number, label, words.offsets[start][0], words.offsets[end - 1][1])
        for number, (words, row) in enumerate(zip(own, rows, strict=True))
        for label, start, end in read_spans(row["tags"], "IOB2")
    }
    types = {entity[1] for entity in gold}
    pipe = hs.pipeline("token-classification", arguments.model, batch_size=32)
    pipe.model.scores = cached(pipe.model.scores, known)

    def line(name, results, words):
        found = {(n, e["entity_group"], e["start"], e["end"]) for n, row in enumerate(results) for e in row}
        found = {entity for entity in found if entity[1] in types}
        right, same = len(found & gold), np.mean([a == b for a, b in zip(words, own, strict=True)])
        shares = same, right / len(found), right / len(gold), 2 * right / (len(found) + len(gold))
        return [name, *(f"{100 * share:.1f}" for share in shares)]

    table = [line("the corpus's own words", pipe(own, is_split_into_words=True), own)]
    conventions = {name: name for name in ("treebank", "punctuation", "spaces")} | {
        "learnt": word_splitting(rows, None)
    }
    for name, convention in conventions.items():
        pipe.model.options["word_splitting"] = convention
        results = pipe([words.text for words in own])
        table.append(line(f"raw text, `{name}`", results, [split_text(words.text, convention) for words in own]))
    print(markdown_table(["input", "sentences split as in the corpus, %", "precision", "recall", "F1"], table))
    print(f"\n{len(rows)} of {len(texts)} sentences, {len(gold)} entities.\n{hardware('transformers')}")


if __name__ == "__main__":
    main({})
