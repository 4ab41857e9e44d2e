"""Text lists: trials, keys, score files and lists of recordings."""
