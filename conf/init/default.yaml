# That of torch.nn.Linear, or of your own module.
_target_: lae.config.options.DefaultInit
