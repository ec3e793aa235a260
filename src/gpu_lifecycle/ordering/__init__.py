"""This package judges whether a Pulumi resource graph is safe to delete, for CrossGuard and a destroy alike."""
