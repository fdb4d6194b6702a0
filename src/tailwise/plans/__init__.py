"""Arrays only: from strata to quotas, and from a position in an epoch to a row."""
