name: gpu-lifecycle
description: GPU operator stacks, one Pulumi stack per cluster
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: .venv
stackConfigDir: stacks
