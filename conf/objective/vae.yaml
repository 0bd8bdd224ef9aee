_target_: lae.config.options.Vae
noise: null # the decoder's variance, in the preprocessed data's units; null is the likeliest under probabilistic PCA
beta: 1.0 # the weight of the KL term
