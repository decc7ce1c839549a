# Fewer omitted and wrong attributes in E2E's descriptions, through the reward in e2e_attributes.py.
# E2E: Novikova et al. 2017; CC BY-SA 4.0. Run from the project's root, after e2e.yaml has trained.
task: seq2seq
model_name_or_path: runs/e2e
data_dir: runs/e2e_pairs
train_file: train.jsonl
validation_file: validation.jsonl
test_file: test.jsonl
output_dir: runs/e2e_reward

objective: minimum_risk
objective_kwargs: &reward
  cost: {name: "recipes.e2e_attributes:reward", scale: 0.04}
mle_steps: 0
max_steps: 40
learning_rate: 3e-4
per_device_train_batch_size: 8
per_device_eval_batch_size: 50
generation_max_length: 80
logging_steps: 5

compare:
  branches:
    minimum_risk:
    more_likelihood: {objective: minimum_risk, mle_weight: 0.7, objective_kwargs: *reward}
  seeds: [1]

card:
  dataset: E2E
  data_credit: Novikova et al. 2017; CC BY-SA 4.0
