"""The stage cache: keys, locks, stored arrays and garbage collection."""
