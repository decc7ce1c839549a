# Nested intents and slots with BERT-tiny. The English columns of the human-annotated part of
# github.com/google-research-datasets/Hinglish-TOP-Dataset (commit fdd3998): Agarwal et al. 2022, from TOPv2 (Chen et
# al. 2020); Apache-2.0. Each file has one column of TOP brackets. Name their folder: --data_dir FOLDER
task: span-classification
model_name_or_path: google/bert_uncased_L-2_H-128_A-2
data_dir: data/top_english
train_file: train.tsv
validation_file: dev.tsv
test_file: test.tsv
output_dir: runs/top_english

structure: tree

objective: mle
num_train_epochs: 10
learning_rate: 1e-3
per_device_train_batch_size: 32
per_device_eval_batch_size: 32

card:
  dataset: TOPv2, the English part of Hinglish-TOP
  language: en
  data_credit: Agarwal et al. 2022, from TOPv2 (Chen et al. 2020); Apache-2.0
  example: Remind me to call the bank when I get to the office
