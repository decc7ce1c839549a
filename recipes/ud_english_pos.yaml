# Penn part-of-speech tags with BERT-tiny. UD English-EWT: Silveira et al. 2014; CC BY-SA 4.0.
# It trains on the treebank's dev file and validates on its test file. For a local copy: --data_dir FOLDER
task: token-classification
model_name_or_path: google/bert_uncased_L-2_H-128_A-2
data_dir: https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb
train_file: en_ewt-ud-dev.conllu
validation_file: en_ewt-ud-test.conllu
tag_column: xpos
output_dir: runs/ud_english_pos

objective: auto
per_device_eval_batch_size: 64

card:
  dataset: UD English-EWT
  data_credit: Silveira et al. 2014; CC BY-SA 4.0
