"""Stands in for `python -m pip list`, with which Pulumi looks for plugins at every run. The real one takes 0.5 s.

The tests link the one plugin themselves. test_packaging.py and the benchmarks use the real pip.
"""

import sys

assert sys.argv[1] == "list", sys.argv
print("[]")
