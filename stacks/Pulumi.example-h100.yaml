# yaml-language-server: $schema=../src/gpu_lifecycle/stack.schema.json
# A cluster that takes a profile and says only how it differs.
config:
  gpu-lifecycle:cluster:
    context: h100-eu-1
  gpu-lifecycle:extends: [stacks/profiles/h100.yaml]
  gpu-lifecycle:addons:
    nvidia:
      values:
        mig: {strategy: mixed}
    kueue: null                     # Drops the profile's entry.
    csi-nfs: {version: 4.13.4}
