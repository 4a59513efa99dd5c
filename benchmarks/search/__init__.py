"""How often the default fit misses the best maximum, and how long it takes."""
