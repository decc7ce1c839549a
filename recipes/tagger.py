"""Fine-tune BERT with a CRF on a CoNLL file: likelihood first, then a margin under an adversarial step.

python recipes/tagger.py train.conll dev.conll runs/tagger [MODEL]
"""

import sys

from transformers import AutoTokenizer, set_seed

import hf_structured as hs

train_file, validation_file, output_dir, *rest = sys.argv[1:]
name = rest[0] if rest else "google-bert/bert-base-cased"

train, validation = hs.load_tagged(train_file), hs.load_tagged(validation_file)
labels = sorted({tag for rows in (train, validation) for tags in rows["tags"] for tag in tags})

set_seed(0)
model = hs.AutoStructuredModelForTokenClassification.from_pretrained(name, id2label=dict(enumerate(labels)))
args = hs.StructuredTrainingArguments(output_dir, objective="auto", num_train_epochs=3)
trainer = hs.StructuredTrainer(
    model, args, train_dataset=train, eval_dataset=validation, processing_class=AutoTokenizer.from_pretrained(name)
)
trainer.train()
print(trainer.evaluate())
print(hs.pipeline("token-classification", model=output_dir)(" ".join(validation[0]["tokens"])))
