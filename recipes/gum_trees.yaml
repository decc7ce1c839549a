# A constituency parser with BERT-tiny. GUM: Zeldes 2017 and the annotators named in github.com/amir-zeldes/gum (commit
# 72ce5ac), genres academic, bio, court, interview, news and voyage; annotations CC BY 4.0.
# The files hold each split's Penn trees. Name their folder: --data_dir FOLDER
task: span-classification
model_name_or_path: google/bert_uncased_L-2_H-128_A-2
data_dir: data/gum/trees
train_file: train.ptb
validation_file: dev.ptb
test_file: test.ptb
output_dir: runs/gum_trees

structure: tree

objective: mle
num_train_epochs: 10
learning_rate: 1e-3
per_device_train_batch_size: 32
per_device_eval_batch_size: 16

card:
  dataset: GUM trees
  language: en
  data_credit: Zeldes 2017 and the annotators of the GUM corpus; annotations CC BY 4.0
