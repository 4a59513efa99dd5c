"""The command line. Heavy imports wait until a command runs, so that --help is quick.

``main`` lists the commands, which are in ``commands``. The other modules hold what they share.
"""
