"""This package holds the commands and their output. Each imports what is slow when it runs, so --help is quick."""
