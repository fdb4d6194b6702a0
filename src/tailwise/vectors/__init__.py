"""Arrays only: nearest centroids, k-means and merging."""
