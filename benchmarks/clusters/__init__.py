"""How well, and how quickly, MixtureClustering finds groups."""
