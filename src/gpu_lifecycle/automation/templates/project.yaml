name: $name
description: GPU operator stacks, one Pulumi stack per cluster
# Any virtualenv named here must have the gpu-lifecycle package.
# Without a toolchain, Pulumi would go by any uv.lock or poetry.lock in a folder above.
runtime: $runtime
stackConfigDir: stacks
