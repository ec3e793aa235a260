"""This package defines settings, object identity and findings. Nothing here touches a cluster or runs a program."""
