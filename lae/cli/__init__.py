"""The command line: Hydra's ways in, and what is printed when it refuses."""
