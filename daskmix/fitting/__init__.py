"""Finding the maximum. These algorithms read no data: they yield queries and get answers."""
