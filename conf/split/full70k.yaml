# The study's cut of all 70,000 images: 56,000 train and 14,000 test.
_target_: lae.data.splits.Split
method: stratified
test_fraction: 0.2
seed: 42
train_rows: null # keep only this many
validation_fraction: 0.0 # of the training rows
