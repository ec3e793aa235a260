"""This package turns rendered objects into installs and phases. It touches no cluster, file or program."""
