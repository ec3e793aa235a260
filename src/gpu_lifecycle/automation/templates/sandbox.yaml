# yaml-language-server: $$schema=stack.schema.json
# The sample charts, for the cluster that `gpu-lifecycle sandbox up` starts. They run nowhere else.
config:
  gpu-lifecycle:cluster:
    context: sandbox
    kubeconfig: $kubeconfig
  gpu-lifecycle:addons:
    kueue:
      chart: $kueue
      objects: [stacks/values/queues.yaml]
    nfd:
      chart: $nfd
    csi-nfs:
      chart: $nfs
    nvidia:
      chart: $nvidia
