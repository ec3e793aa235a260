name: cluster-and-addons
description: A cluster and its GPU stack in one program
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: ../../.venv
