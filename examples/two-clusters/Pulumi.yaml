name: two-clusters
description: The same add-ons on two clusters, from one stack
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: ../../.venv
