name: $name
description: GPU operator stacks, one Pulumi stack per cluster
# Any virtualenv named here must have the gpu-lifecycle package.
runtime: $runtime
stackConfigDir: stacks
