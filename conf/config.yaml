# The order matters: a later group may choose an earlier one's option, or set the plain values below.
defaults:
  - _self_
  - architecture: tied
  - objective: mse
  - init: default
  - schedule: cosine
  - split: subset10k
  - dataset: mnist
  - preprocess: center
  - optimizer: adam
  - search: null
  - experiment: null
  - override hydra/sweeper: lae
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

k: 32
seed: 0
init_seed: ${seed}
shuffle_seed: ${seed}
epochs: 50
batch_size: 128 # null trains on the full batch
dtype: float32
device: cpu
downstream: false # also score a classifier on the codes
metrics: [] # import paths of your own functions (model, rows, epoch) -> dict of numbers
save_epochs: [] # whose weights are kept too

cases: null # under -m, settings that go together: [{k:8,optimizer.lr:0.01},{k:32}]

dry_run: false
rerun: false
fail_fast: false

tracking:
  uri: null # MLFLOW_TRACKING_URI, else mlflow.db in this folder
  experiment: lae
  name: null # of the sweep: the preset's name, else the overrides
  artifacts: null # a folder or address for a new experiment's files; null is beside the store, or your data folder

compute:
  workers: null # every core that the process may use
  scheduler: null # the address of a Dask scheduler
  checkpoint_seconds: 2.0

hydra:
  # Everything goes to MLflow. Only Hydra's stock launchers need a folder, which is unique to the launch.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: multirun/${now:%Y-%m-%d_%H-%M-%S_%f}
  help:
    app_name: python -m lae.train
    header: Train autoencoders, and log to MLflow how near they come to PCA's subspace.
    footer: |-
      One run:  python -m lae.train k=8 architecture=untied
      A sweep:  python -m lae.train -m k=8,32,64,128 schedule=cosine,constant seed=0,1,2
      A preset: python -m lae.train experiment=paper1
      Add dry_run=true to see what would be trained.
