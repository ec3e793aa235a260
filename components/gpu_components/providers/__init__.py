"""Dynamic providers. They are thin: the work is in gpu_lifecycle.install and gpu_lifecycle.teardown.

Pulumi's state stores each provider's module and class name, and its outputs. None of those may be renamed.
"""
