"""Standard errors, from one pass that adds up the information (Louis 1982)."""
