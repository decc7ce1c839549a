# Does another objective improve on the likelihood's finished model? Train g2p.yaml first.
# Ashby et al. 2021, from Wiktionary; CC BY-SA 3.0.
task: seq2seq
model_name_or_path: runs/g2p
model_kwargs: {attn_implementation: eager}
data_dir: runs/g2p_start
train_file: train.csv
validation_file: validation.csv
test_file: test.csv
output_dir: runs/g2p_switch

objective: auto
objective_kwargs: {cost: bleu}
mle_steps: 0
max_steps: 130
learning_rate: 3e-4
warmup_steps: 10
weight_decay: 0.1
train_sampling_strategy: group_by_length
per_device_train_batch_size: 128
per_device_eval_batch_size: 256
logging_steps: 10

compare:
  metric: exact_match
  seeds: [1]
  branches:
    mle_equal_time: {objective: mle, max_steps: 260}
    mle_no_dropout:
    mle_averaged: {objective: mle, average_weights: 0.5}
    mle_disturbed: {objective: mle, adversarial_step: 0.05, average_weights: 0.5}
    auto:  # minimum risk, with BLEU as its cost
    hinge:
    ranking: {objective_kwargs: {include_gold: true}, mle_weight: 0.3}

card:
  dataset: SIGMORPHON 2021 English G2P
  data_credit: Ashby et al. 2021, from Wiktionary; CC BY-SA 3.0
  example: l a t t i c e
