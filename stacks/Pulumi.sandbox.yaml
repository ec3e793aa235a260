# yaml-language-server: $schema=../src/gpu_lifecycle/stack.schema.json
# The sample charts, for the cluster that `gpu-lifecycle sandbox up` starts. They run nowhere else.
config:
  gpu-lifecycle:cluster:
    context: sandbox
    kubeconfig: ~/.cache/gpu-lifecycle/sandboxes/default/kubeconfig
  gpu-lifecycle:addons:
    kueue:
      chart: src/gpu_lifecycle/sandbox/charts/gpustack-operator/charts/kueue
      objects: [stacks/values/queues.yaml]
    nfd:
      chart: src/gpu_lifecycle/sandbox/charts/gpustack-operator/charts/node-feature-discovery
    csi-nfs:
      chart: src/gpu_lifecycle/sandbox/charts/gpustack-operator/charts/csi-driver-nfs
    nvidia:
      chart: src/gpu_lifecycle/sandbox/charts/gpu-operator
