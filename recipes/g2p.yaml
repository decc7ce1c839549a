# English spelling to phones, from scratch. Ashby et al. 2021, from Wiktionary; CC BY-SA 3.0.
# First make the model and the data: python recipes/g2p.py [--data_dir FOLDER]
task: seq2seq
model_name_or_path: runs/g2p_start
data_dir: runs/g2p_start
train_file: train.csv
validation_file: validation.csv
test_file: test.csv
output_dir: runs/g2p

objective: hinge
mle_steps: 2500
max_steps: 2800
learning_rate: 2e-3
warmup_steps: 100
structured_learning_rate: 5e-4
per_device_train_batch_size: 32
per_device_eval_batch_size: 256
logging_steps: 50

compare:
  metric: exact_match
  branches:
    mle_no_dropout:
    global_likelihood:
    perceptron:
    summed_perceptron:
    hinge:
    token_hinge:
    softmax_margin:
    minimum_risk:
    reinforce:
    raml:
    scheduled_sampling: {objective: teacher_forcing, objective_kwargs: {roll_in: scheduled_sampling}}
    dynamic_oracle: {objective: teacher_forcing, objective_kwargs: {roll_in: dynamic_oracle}}
    input_dropout: {objective: teacher_forcing, objective_kwargs: {roll_in: input_dropout}}

card:
  dataset: SIGMORPHON 2021 English G2P
  data_credit: Ashby et al. 2021, from Wiktionary; CC BY-SA 3.0
  example: l a t t i c e
