"""The command line's use of the runner: Hydra's two ways in, and one launch."""
