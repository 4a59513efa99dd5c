"""From blocks of rows to the tiles that a model sees: checks, covariates and preparation."""
