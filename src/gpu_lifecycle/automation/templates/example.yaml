# yaml-language-server: $$schema=stack.schema.json
# One file per cluster: copy this one to Pulumi.<cluster>.yaml. Paths are relative to the project folder.
config:
  gpu-lifecycle:cluster:
    context: my-cluster             # Required. The current context is never assumed.
    # kubeconfig: ~/.kube/prod      # Else KUBECONFIG, else ~/.kube/config.
    # uid: 0d6f...                  # Of namespace kube-system. Else bound at the first `up`.

  # Shared defaults, merged as Helm merges values.
  # gpu-lifecycle:extends: [stacks/profiles/h100.yaml]

  # Deleting an entry removes that add-on at the next `up`.
  gpu-lifecycle:addons:
    nfd:
      version: 0.19.0               # Listing NFD turns off the copy that NVIDIA's chart bundles.
    nvidia:
      version: v26.3.3
      values:
        driver: {version: "580.126.20"}
      # valuesFiles: [stacks/values/nvidia.yaml]
    kueue:
      version: 0.17.0
      objects: [stacks/values/queues.yaml]    # Owned by the stack: applied last, removed first.
      # keepCrds: true              # Leave the CRDs, and tenants' queues, when Kueue goes.
    # csi-nfs: {chart: mirror/csi-driver-nfs-4.13.4.tgz}    # Or a folder, or oci://...
    # csi-s3: {manifests: rendered/s3.yaml}                 # The output of `helm template`.

  # A waiver holds for the version it names ("removed" for dropping the add-on), and never for a destroy.
  # gpu-lifecycle:allow:
  #   - {id: workloads-running, addon: kueue, version: removed, reason: moving to another scheduler}

  # Where custom resources are saved before a waived deletion. Needed when CI is set.
  # gpu-lifecycle:backupDir: /mnt/backups
