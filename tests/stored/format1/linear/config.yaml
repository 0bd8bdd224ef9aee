k: 2
seed: 0
init_seed: 0
shuffle_seed: 0
epochs: 2
batch_size: 128
dtype: float32
device: cpu
downstream: false
architecture:
  name: untied_bias
  _target_: lae.config.options.Linear
  tied: false
  bias: true
objective:
  name: mse
  _target_: lae.config.options.Mse
init:
  name: default
  _target_: lae.config.options.DefaultInit
optimizer:
  name: adam
  _target_: lae.config.options.Adam
  lr: 0.001
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
  weight_decay: 0.0
schedule:
  name: cosine
  _target_: lae.config.schedules.Cosine
  min_lr: 1.0e-05
dataset:
  name: file
  _target_: lae.data.files.File
  path: t.csv
  label: null
  exclude: []
  keep: []
  header: null
  decimal: null
split:
  name: holdout
  _target_: lae.data.splits.Split
  method: random
  subset: false
  test_fraction: 0.2
  seed: 42
  train_rows: null
preprocess:
  name: center
  _target_: lae.data.rows.Preprocess
  center: true
  standardize: false
