# Emerging entities with DistilBERT. WNUT-17: Derczynski et al. 2017; CC BY 4.0.
# It needs peft: pip install '.[peft]'. For a local copy: --data_dir FOLDER
task: token-classification
model_name_or_path: distilbert/distilbert-base-cased
lora: {r: 16, lora_alpha: 32}  # halves a step on a CPU. For full fine-tuning: --lora null --learning_rate 5e-5
data_dir: https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2a71ac1a051ca2d532eef28653c5c02603
train_file: wnut17train.conll
validation_file: emerging.dev.conll
test_file: emerging.test.annotated
output_dir: runs/wnut17

objective: hinge
mle_steps: 0.5
max_steps: 500
learning_rate: 7e-4
warmup_steps: 50
per_device_train_batch_size: 4
train_sampling_strategy: group_by_length
per_device_eval_batch_size: 64
logging_steps: 25

compare:
  branches: [softmax, softmax_constrained, mle_no_dropout, hinge]
  seeds: [1, 2]

card:
  dataset: WNUT-17
  data_credit: Derczynski et al. 2017; CC BY 4.0
