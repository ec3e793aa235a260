"""This package reads an add-on's chart or manifests. It is the only code that runs Helm."""
