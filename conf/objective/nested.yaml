_target_: lae.config.options.Nested
