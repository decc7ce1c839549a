# Emerging entities with BERT-tiny. WNUT-17: Derczynski et al. 2017; CC BY 4.0.
# For a local copy: --data_dir FOLDER
task: token-classification
model_name_or_path: google/bert_uncased_L-2_H-128_A-2
data_dir: https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2a71ac1a051ca2d532eef28653c5c02603
train_file: wnut17train.conll
validation_file: emerging.dev.conll
test_file: emerging.test.annotated
output_dir: runs/wnut17

objective: auto
per_device_eval_batch_size: 64

compare:
  baseline: mle_equal_time
  branches:
    softmax:
    mle_equal_time: {objective: mle, num_train_epochs: 15.75}  # the others have the default, 9
    auto:
    margin: {objective: auto, adversarial_step: 0}
    adversarial: {objective: mle, adversarial_step: 0.1}
    masked: {objective: mle, word_masking: 0.1}
    averaged: {objective: mle, average_weights: 0.3}

card:
  dataset: WNUT-17
  data_credit: Derczynski et al. 2017; CC BY 4.0
