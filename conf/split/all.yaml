# Every row trains, and there are no test metrics.
_target_: lae.data.splits.Split
method: all
train_rows: null # keep only this many
validation_fraction: 0.0 # of the training rows
