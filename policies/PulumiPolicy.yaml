description: Blocks Kubernetes resource graphs whose teardown would wedge a cluster
version: 0.1.0
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: ../.venv
