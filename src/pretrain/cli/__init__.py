"""The command line: arguments, commands and all printing."""
