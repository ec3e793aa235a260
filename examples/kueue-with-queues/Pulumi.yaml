name: kueue-with-queues
description: Standalone Kueue, and queues that are the program's own resources
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: ../../.venv
