# The study's 10,000 images: 8,000 train and 2,000 test.
_target_: lae.data.splits.Split
method: stratified
subset: true
test_fraction: 0.2
seed: 42
train_rows: null # keep only this many
validation_fraction: 0.0 # of the training rows
