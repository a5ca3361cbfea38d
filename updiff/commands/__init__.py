"""The command lines. Each imports torch only once its arguments are known to be good."""
