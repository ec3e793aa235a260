"""This package finds the pinned programs, such as Pulumi and Helm, and installs them in a cache outside the project."""
