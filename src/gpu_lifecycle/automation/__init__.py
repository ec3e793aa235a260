"""This package drives Pulumi from outside, for commands such as `plan`, `up`, `destroy`, `fleet` and `adopt`."""
