"""Saving custom resources to files before they are deleted, and bringing them back."""
