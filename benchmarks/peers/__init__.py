"""The peers' implementations. Each `time_<task>` returns its seconds and its result."""
