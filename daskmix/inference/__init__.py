"""The mathematics of standard errors, tests and posteriors."""
