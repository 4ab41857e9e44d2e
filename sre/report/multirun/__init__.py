"""The report sections and tables of sweeps and of --tables."""
