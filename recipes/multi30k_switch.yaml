# Does another objective raise the BLEU of a finished translator? Multi30k: Elliott et al. 2016; for non-commercial research.
# Train it first: hf-structured train recipes/multi30k.yaml --objective mle --max_train_samples 2000 --num_train_epochs 2
task: seq2seq
model_name_or_path: runs/multi30k
data_dir: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw
train_file: train.en.gz
train_target_file: train.de.gz
validation_file: val.en.gz
validation_target_file: val.de.gz
test_file: test_2016_flickr.en.gz
test_target_file: test_2016_flickr.de.gz
max_train_samples: 2000
output_dir: runs/multi30k_switch

objective: auto
objective_kwargs: {cost: bleu}
mle_steps: 0
max_steps: 40
learning_rate: 3e-4
per_device_train_batch_size: 8
per_device_eval_batch_size: 50
logging_steps: 5

compare:
  metric: bleu
  branches:
    mle_no_dropout:
    auto:

card:
  dataset: Multi30k
  data_credit: Elliott et al. 2016; for non-commercial research
