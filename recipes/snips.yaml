# Slot filling with BERT-tiny. SNIPS: Coucke et al. 2018, as split by Goo et al. 2018; CC0 at origin.
# For a local copy: --data_dir FOLDER
task: token-classification
model_name_or_path: google/bert_uncased_L-2_H-128_A-2
data_dir: https://raw.githubusercontent.com/MiuLab/SlotGated-SLU/61f0307c729b1fad479ef1de94aa5ac5dee601b0/data/snips
train_file: train/seq.in
train_target_file: train/seq.out
validation_file: valid/seq.in
validation_target_file: valid/seq.out
test_file: test/seq.in
test_target_file: test/seq.out
output_dir: runs/snips

objective: auto
per_device_eval_batch_size: 64

compare:
  baseline: mle_equal_time
  branches:
    softmax:
    mle_equal_time: {objective: mle, num_train_epochs: 8.75}  # the others have the default, 5
    auto:
    margin: {objective: auto, adversarial_step: 0}
    adversarial: {objective: mle, adversarial_step: 0.1}
    masked: {objective: mle, word_masking: 0.1}
    averaged: {objective: mle, average_weights: 0.3}

card:
  dataset: SNIPS
  data_credit: Coucke et al. 2018, as split by Goo et al. 2018; CC0 at origin
