registry: sample.invalid
driver:
  version: "580.126.20"
  upgradePolicy:
    autoUpgrade: true
    maxParallelUpgrades: 1
    maxUnavailable: 25%
    podDeletion:
      force: false
  nvidiaDriverCRD:
    enabled: false
    deployDefaultCR: true
    nodeSelector: {}
psa:
  enabled: false
clusterPolicy:
  deployCR: true
gpuCluster:
  deployCR: false
devicePlugin:
  enabled: true
