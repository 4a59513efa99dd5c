"""The command line. Heavy imports wait until a command runs, so that --help is quick.

Each command is in the module of its name, except that ``diagnostics`` holds goodness-of-fit,
stability and profile. ``main`` lists the commands, and ``options`` has what they share.
"""
