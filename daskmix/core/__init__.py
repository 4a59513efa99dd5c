"""Values and protocols that every other layer shares."""
