"""This package compares objects, and lays out the differences for a reviewer. It does no input or output."""
