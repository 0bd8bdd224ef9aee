# For rows in time order: the last ones test.
_target_: lae.data.splits.Split
method: ordered
test_fraction: 0.2
train_rows: null # keep only this many
validation_fraction: 0.0 # of the training rows
