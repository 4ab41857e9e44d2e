"""Readers and writers of audio, archives, lists and score files, independent of experiments."""
