"""How the covariates move the shares: ``dm.effects``."""
