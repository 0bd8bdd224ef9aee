_target_: lae.config.options.Mlp
widths: [256] # the encoder's hidden layers; the decoder mirrors them
activation: relu
