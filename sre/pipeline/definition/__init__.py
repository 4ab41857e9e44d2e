"""What a run computes: the systems, norms and corpus function that its settings describe."""
