"""Execution engines (threads and Dask), devices, checkpoints and plug-in loading."""
