"""This package reads a Pulumi resource graph as Kubernetes objects, for the policies and a destroy's plan alike."""
