"""Planning and running the stages of one experiment."""
