"""Each command is in the module of its name, but for two groups that share their options.

``diagnostics`` holds goodness-of-fit, stability and profile, and ``edit`` holds combine, cut,
rename and threshold.
"""
