# English spelling to phones, from scratch. Ashby et al. 2021, from Wiktionary; CC BY-SA 3.0.
# First make the model and the data: python recipes/g2p.py [--data_dir FOLDER]
# This is the likelihood alone, from which g2p_switch.yaml goes on.
task: seq2seq
model_name_or_path: runs/g2p_start
model_kwargs: {attn_implementation: eager}  # faster on a CPU, for words this short
data_dir: runs/g2p_start
train_file: train.csv
validation_file: validation.csv
test_file: test.csv
output_dir: runs/g2p

objective: mle
seed: 1
max_steps: 8000
learning_rate: 3e-3
warmup_steps: 200
weight_decay: 0.1
train_sampling_strategy: group_by_length
per_device_train_batch_size: 128
per_device_eval_batch_size: 256
logging_steps: 100
eval_strategy: steps
eval_steps: 1000

card:
  dataset: SIGMORPHON 2021 English G2P
  data_credit: Ashby et al. 2021, from Wiktionary; CC BY-SA 3.0
  example: l a t t i c e
