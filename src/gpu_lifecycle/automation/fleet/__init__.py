"""This package runs commands on many stacks at once, and rolls changes out to them in waves."""
