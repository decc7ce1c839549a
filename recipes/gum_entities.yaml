# Nested entities with BERT-tiny. GUM: Zeldes 2017 and the annotators named in github.com/amir-zeldes/gum (commit
# 72ce5ac), genres academic, bio, court, interview, news and voyage; annotations CC BY 4.0.
# Each line of the files is a sentence: {"tokens": [...], "spans": [{"start", "end", "label"}]}, counted in words.
# Name their folder: --data_dir FOLDER
task: span-classification
model_name_or_path: google/bert_uncased_L-2_H-128_A-2
data_dir: data/gum/entities
train_file: train.jsonl
validation_file: dev.jsonl
test_file: test.jsonl
output_dir: runs/gum_entities

structure: nested
max_width: 32

objective: mle
num_train_epochs: 10
learning_rate: 1e-3
per_device_train_batch_size: 32
per_device_eval_batch_size: 16

card:
  dataset: GUM entities
  language: en
  data_credit: Zeldes 2017 and the annotators of the GUM corpus; annotations CC BY 4.0
