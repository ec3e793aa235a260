# The stacks that `gpu-lifecycle fleet` and the workflows act on, each with its labels.
stacks:
  # canary-1: {ring: canary}
  # prod-eu-1: {region: eu}
  # prod-us-1: {region: us}

# A stack is in the first wave that selects it. A wave starts once the one before it has soaked.
waves:
  # - {name: canary, labels: {ring: canary}, soak: 30m}
  # - {name: europe, stacks: ["prod-eu-*"], concurrency: 2}
  - {name: rest}

soak: 10m         # After each wave but the last, unless the wave has its own.
concurrency: 4    # Stacks at once.
