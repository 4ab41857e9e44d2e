"""One module for each stage. Each step knows its cache key before anything is computed."""
