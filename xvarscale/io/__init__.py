"""From files to Datasets, and from stored numbers to values."""
