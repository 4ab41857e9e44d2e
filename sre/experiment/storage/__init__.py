"""The files of an experiment directory, and the cached outputs that they refer to."""
