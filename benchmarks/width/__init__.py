"""Every public feature, through every interface, beside its best peer."""
