"""A search for the best settings: trials in rounds, and then the winner on fresh seeds."""
