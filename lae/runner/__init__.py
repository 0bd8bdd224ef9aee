"""From specs to finished runs: identity, planning, packing and workers. Start at `runner.py`."""
