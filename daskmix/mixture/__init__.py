"""A mixture of terms, its one E-step, and the queries built on it."""
