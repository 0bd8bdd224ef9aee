"""From a grid of overrides to finished runs: identity, planning, packing, workers and the terminal."""
