# Full size, for a GPU. NOT MEASURED: these are customary settings, and only a tiny stand-in has run with them.
# CoNLL-2003 English: Tjong Kim Sang and De Meulder 2003. The text is Reuters', under its research agreement.
task: token-classification
model_name_or_path: google-bert/bert-base-cased
dataset_name: eriktks/conll2003
dataset_revision: refs/convert/parquet  # the main branch holds a loading script, which datasets no longer runs
tag_column: ner_tags
output_dir: runs/conll2003_bert_base

objective: auto
num_train_epochs: 4
learning_rate: 5e-5
warmup_steps: 0.1
weight_decay: 0.01
per_device_train_batch_size: 32
per_device_eval_batch_size: 128
bf16: true
eval_strategy: epoch
save_strategy: epoch
save_total_limit: 2
load_best_model_at_end: true

card:
  language: en
  dataset: CoNLL-2003
  data_credit: Tjong Kim Sang and De Meulder 2003; text from the Reuters Corpus
