"""Where data lie: locations, listings, temporary folders, and noticing that a file has changed."""
