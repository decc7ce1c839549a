# Restaurant descriptions from lists of attributes, with t5-small. E2E: Novikova et al. 2017; CC BY-SA 4.0.
# Make the pairs first: python recipes/e2e.py [--data_dir FOLDER]
task: seq2seq
model_name_or_path: google-t5/t5-small
data_dir: runs/e2e_pairs
train_file: train.jsonl
validation_file: validation.jsonl
test_file: test.jsonl
output_dir: runs/e2e

objective: mle
seed: 1
max_steps: 400
learning_rate: 1e-3
warmup_steps: 20
train_sampling_strategy: group_by_length
per_device_train_batch_size: 16
per_device_eval_batch_size: 50
logging_steps: 20
eval_strategy: steps
eval_steps: 100

card:
  dataset: E2E
  data_credit: Novikova et al. 2017; CC BY-SA 4.0
