# Does another objective raise the BLEU of the likelihood's finished model? Train e2e.yaml first.
# E2E: Novikova et al. 2017; CC BY-SA 4.0.
task: seq2seq
model_name_or_path: runs/e2e
data_dir: runs/e2e_pairs
train_file: train.jsonl
validation_file: validation.jsonl
test_file: test.jsonl
output_dir: runs/e2e_switch

objective: auto
objective_kwargs: {cost: bleu}
mle_steps: 0
max_steps: 40
learning_rate: 3e-4
per_device_train_batch_size: 8
per_device_eval_batch_size: 50
generation_max_length: 80
logging_steps: 5

compare:
  metric: bleu
  branches:
    mle_no_dropout:
    auto:  # minimum risk, with BLEU as its cost

card:
  dataset: E2E
  data_credit: Novikova et al. 2017; CC BY-SA 4.0
