"""One reader per format: files in, rows that locate bytes out."""
