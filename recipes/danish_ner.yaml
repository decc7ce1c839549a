# Danish names with BERT-tiny. UNER Danish-DDT: Mayhew et al. 2024, Plank et al. 2020; CC BY-SA 4.0.
# For a local copy: --data_dir FOLDER
task: token-classification
model_name_or_path: google/bert_uncased_L-2_H-128_A-2
data_dir: https://raw.githubusercontent.com/UniversalNER/UNER_Danish-DDT/983c4cdc09f8ece6069d2b692b60dc4b3649ec6e
train_file: da_ddt-ud-train.iob2
validation_file: da_ddt-ud-dev.iob2
test_file: da_ddt-ud-test.iob2
tag_column: 3
output_dir: runs/danish_ner

objective: auto
num_train_epochs: 16  # twice the default: an English encoder is slow to learn Danish
per_device_eval_batch_size: 64

compare:
  baseline: mle_equal_time
  branches:
    softmax:
    mle_equal_time: {objective: mle, num_train_epochs: 28}
    auto:
    margin: {objective: auto, adversarial_step: 0}
    adversarial: {objective: mle, adversarial_step: 0.1}
    masked: {objective: mle, word_masking: 0.1}
    averaged: {objective: mle, average_weights: 0.3}

card:
  dataset: UNER Danish-DDT
  data_credit: Mayhew et al. 2024, Plank et al. 2020; CC BY-SA 4.0
