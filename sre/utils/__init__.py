"""General utilities that are independent of speech processing."""
