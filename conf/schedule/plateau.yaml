# It watches the validation error, or the training error if there are no validation rows.
_target_: lae.config.schedules.Plateau
patience: 200 # steps, and at least 5 epochs, in which the error must fall
gain: 0.003 # by this share, or else the rate
gamma: 0.3 # is multiplied by this
cuts: 3 # after so many cuts, the next plateau ends the run
