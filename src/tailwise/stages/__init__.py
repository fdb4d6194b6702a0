"""Each stage reads a pool and commits the columns that it alone writes."""
