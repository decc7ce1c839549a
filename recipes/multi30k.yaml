# English to German with t5-small. Multi30k: Elliott et al. 2016; for non-commercial research.
# For a local, unpacked copy: --data_dir FOLDER
task: seq2seq
model_name_or_path: google-t5/t5-small
source_prefix: "translate English to German: "
data_dir: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw
train_file: train.en.gz
train_target_file: train.de.gz
validation_file: val.en.gz
validation_target_file: val.de.gz
test_file: test_2016_flickr.en.gz
test_target_file: test_2016_flickr.de.gz
output_dir: runs/multi30k

objective: auto
per_device_eval_batch_size: 50

compare:
  branches:
    mle_no_dropout:
    risk: {objective: auto, objective_kwargs: {cost: bleu}}
    ranking: {objective_kwargs: {cost: bleu}}

card:
  dataset: Multi30k
  data_credit: Elliott et al. 2016; for non-commercial research
