# Intent and slots from one BERT-tiny, as a tree of depth two. SNIPS: Coucke et al. 2018, as split by Goo et al. 2018;
# CC0 at origin. For a local copy: --data_dir FOLDER
task: span-classification
model_name_or_path: google/bert_uncased_L-2_H-128_A-2
data_dir: https://raw.githubusercontent.com/MiuLab/SlotGated-SLU/61f0307c729b1fad479ef1de94aa5ac5dee601b0/data/snips
train_file: train/seq.in
validation_file: valid/seq.in
test_file: test/seq.in
intents: label  # the file beside each seq.in
output_dir: runs/snips_joint

structure: tree

objective: mle
num_train_epochs: 5
learning_rate: 1e-3
per_device_train_batch_size: 64
per_device_eval_batch_size: 64

card:
  dataset: SNIPS
  language: en
  data_credit: Coucke et al. 2018, as split by Goo et al. 2018; CC0 at origin
  example: play some jazz from the sixties on the kitchen speaker
