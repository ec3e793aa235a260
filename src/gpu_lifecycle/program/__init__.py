"""This package runs inside Pulumi before a resource is declared. Settings go in, and a plan comes out."""
