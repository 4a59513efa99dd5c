"""The EM loop and its solvers. They read no data: they yield queries and are sent the answers."""
