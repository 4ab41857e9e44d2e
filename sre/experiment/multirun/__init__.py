"""Commands that run several experiments: sweeps and --tables."""
