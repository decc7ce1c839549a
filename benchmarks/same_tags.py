"""Whether a float32 export gives PyTorch's tags on every word of a file: in its graph, and through `hs.pipeline`.

    python benchmarks/same_tags.py en_ewt-ud-dev.iob2 --tag_column 3 --model FacebookAI/roberta-base

A backbone that is no tagger gets a random head and CRF. Such a model is unsure of every word, so it shows a difference
sooner than a trained one would.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers

import hf_structured as hs
from hf_structured.formats.readers.tagged import read_tagged
from hf_structured.formats.schemes import label_inventory
from hf_structured.tasks import collator_for, trained_task

BATCH_SIZE = 32


def tagger(name, layers):
    config, options = transformers.AutoConfig.from_pretrained(name), {}
    if layers:
        config.num_hidden_layers = layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:layers]
    if is_new := trained_task(config) is None:
        options["id2label"] = label_inventory(["LOC", "ORG", "PER"], "IOB2")
    torch.manual_seed(0)
    model = hs.AutoStructuredModelForTokenClassification.from_pretrained(name, config=config, **options)
    for scores in model.crf.parameters() if is_new else ():
        torch.nn.init.normal_(scores, std=0.1)
    return model.eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--tag_column")
    parser.add_argument("--model", default="dslim/bert-base-NER")
    parser.add_argument("--layers", type=int, help="keep only the first layers")
    parser.add_argument("--export", type=Path, help="the folder for the export, which is used if it is there")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    model = tagger(arguments.model, arguments.layers)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    rows = [{"tokens": row["tokens"]} for row in read_tagged(arguments.file, arguments.tag_column).rows]
    collator = collator_for(model, tokenizer)
    rows.sort(key=lambda row: len(collator.features(row)["input_ids"]))
    with tempfile.TemporaryDirectory() as temporary:
        if not (folder := arguments.export or Path(temporary, "export")).exists():
            model.save_pretrained(temporary)
            tokenizer.save_pretrained(temporary)
            hs.export(temporary, folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(folder / "model.onnx", options)
        pipe = hs.pipeline("ner", folder, is_split_into_words=True, aggregation_strategy="none")
        words = in_graph = in_pipeline = gap = 0
        for first in range(0, len(rows), BATCH_SIZE):
            batch = collator(some := rows[first : first + BATCH_SIZE])
            expected = model.decode(**batch).numpy()
            tags, scores = session.run(None, {name: tensor.numpy() for name, tensor in batch.items()})
            found = [word for row in pipe([row["tokens"] for row in some]) for word in row]
            wanted = [model.labels[tag] for tag in expected[expected >= 0]]
            words, in_graph = words + len(wanted), in_graph + (tags != expected).sum()
            in_pipeline += sum(word["entity"] != tag for word, tag in zip(found, wanted, strict=True))
            gap = max(gap, np.abs(scores[expected >= 0] - [word["score"] for word in found]).max())
    print(f"{arguments.model}, {model.config.num_hidden_layers} layers, {len(rows):,} sentences, {words:,} words")
    print(f"Tags that differ from PyTorch's: {in_graph} in the graph, {in_pipeline} through the pipeline.")
    print(f"The graph's and the pipeline's probabilities are within {gap:.1e}.")


if __name__ == "__main__":
    main()
