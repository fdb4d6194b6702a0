"""The columns that users see, and the verdicts on samples, derived from the stored ones."""
