# The dataset's own: for MNIST, 60,000 train and 10,000 test.
_target_: lae.data.splits.Split
method: official
train_rows: null # keep only this many
validation_fraction: 0.0 # of the training rows
