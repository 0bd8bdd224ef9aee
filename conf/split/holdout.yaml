_target_: lae.data.splits.Split
method: random
test_fraction: 0.2
seed: 42
train_rows: null # keep only this many
validation_fraction: 0.0 # of the training rows
