"""The command line: arguments and printing. Each command imports what it needs, so that `--help` is quick."""
