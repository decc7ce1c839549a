# Emerging entities with DistilBERT. WNUT-17: Derczynski et al. 2017; CC BY 4.0.
# For a local copy: --data_dir FOLDER
task: token-classification
model_name_or_path: distilbert/distilbert-base-uncased
data_dir: https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2a71ac1a051ca2d532eef28653c5c02603
train_file: wnut17train.conll
validation_file: emerging.dev.conll
test_file: emerging.test.annotated
output_dir: runs/wnut17_distilbert

objective: auto
per_device_eval_batch_size: 64

compare:
  baseline: mle_equal_time
  seeds: 1
  branches:
    auto:
    adversarial: {objective: mle, adversarial_step: 0.1}
    mle_equal_time: {objective: mle, num_train_epochs: 7}  # the others have the default, 4

card:
  dataset: WNUT-17
  data_credit: Derczynski et al. 2017; CC BY 4.0
