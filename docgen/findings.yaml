# What each finding id means. `make docs` writes docs/reference/findings.md from this file, and links are relative to that
# page. An id that both a run and `doctor` report has an entry in each of their sections.

# Of plan, up, destroy and restore. WAIVABLE in model/findings.py says which can be waived.
blockers:
  address-changed: The cluster's address or certificate authority differs from the one in Pulumi's state.
  bad-certificate: >-
    The API server has [rejected a webhook's certificate](../explanation/admission.md#certificates) for two minutes.
  conflicting-resources: >-
    Two NVIDIADrivers or DeviceConfigs select the same node, or there is more than one ClusterPolicy or GPUCluster, or a
    NicClusterPolicy has a name that its operator ignores.
  crd-breaking-change: A new version of a CRD would break objects that are already stored.
  crd-incompatible: >-
    Kubernetes would refuse to update a CRD that holds objects. Or a CRD that was on the cluster before the stack would
    reject the chart's custom resources.
  dead-apiservice: Someone else's APIService has no working backend, so the deletion of a namespace would hang.
  dead-conversion-webhook: >-
    The objects of a CRD that is to be removed cannot be read, because its conversion webhook is down. If you waive
    this, the backup may lack fields that were renamed between API versions.
  driver-rollout: GPU drivers or CSI node plugins would restart while pods are using them.
  driver-upgrade-active: A driver upgrade is still in progress.
  driver-upgrade-failed: >-
    A node's driver upgrade has failed, so [the wait at the end of `up`](../how-to/drivers.md#when-the-run-ends) cannot
    succeed. Before the run's first write, this is only a warning.
  driver-upgrade-stalled: >-
    A node's driver upgrade makes no progress, so the wait at the end of `up` cannot succeed. Before the run's first
    write, this is only a warning.
  duplicate-controller: Someone else already runs this add-on's controller, or two components would both install it.
  duplicate-device-plugin: Two device plugins would offer the same resource.
  duplicate-nfd: >-
    Two copies of Node Feature Discovery (NFD) would run. If you waive this and several charts bundle NFD, only the
    first of those copies is installed.
  foreign-owner: >-
    An object that the stack would create already exists and is not the stack's. Or a stack of the same name, from
    another Pulumi state, is installed on the cluster. [Adopt](../how-to/helm.md) the object,
    [take it over](../how-to/lost.md#the-state-is-lost), or run `repair`. Never delete a CRD to clear this finding: the
    stack uses a CRD that has no owner as it is.
  hook-failed: A [Helm hook](hooks.md#when-one-fails) failed, or did not finish in time. This stops a run midway.
  label-in-use: NFD's new settings would remove a node label that something selects nodes by.
  live-edits: An update would undo an edit that someone made on the cluster.
  missing-dependency: An add-on needs another add-on, an API, a namespace or an NFD setting that is missing.
  missing-object: Something deleted objects of the stack during the run.
  no-backup: The run must make a backup, and has no folder to write it to.
  node-without-gpus: >-
    A GPU node offers no GPU, so the wait at the end of `up` cannot succeed. Before the run's first write, this is only
    a warning.
  other-cluster: The backup that you want to restore was made on another cluster.
  ownership-lost: An object that the run would delete now belongs to someone else.
  pods-refused: >-
    The cluster [would refuse the pods](../explanation/admission.md) of one of the chart's workloads, or of a workload
    that its operator creates.
  policy-violation: Pulumi's resource graph breaks a [policy](policies.md).
  protected: "The run would remove an add-on that has `protect: true`."
  renamed-addon: >-
    An add-on's workloads would move to an add-on with another name. To rename an add-on, run `handback`, and then
    `adopt --name`.
  residue: Something recreated objects that the run had deleted.
  runtime-class-conflict: A RuntimeClass that NVIDIA's operator needs already exists with another handler.
  stale-plan: The run would differ from the [plan that was reviewed](../how-to/plans.md#applying-a-reviewed-plan).
  stuck-crd: A CRD that the stack needs is being deleted.
  stuck-finalizer: An object that is to be deleted has the finalizer of someone else's controller, which is down.
  stuck-namespace: A namespace that the stack needs is being deleted.
  stuck-release: Helm has not finished an operation on a release that the stack needs.
  toolkit-misconfigured: >-
    NVIDIA's container toolkit would overwrite the containerd template of
    [k3s or RKE2](../how-to/platforms.md#k3s-and-rke2). If only containerd's socket is missing from the values, this is
    a warning.
  two-step-change: The change is safe only if you make it in two runs. The finding names the steps.
  unchecked: >-
    An object that the run would delete cannot be read, because its conversion webhook is down. After a removal, this id
    is a warning that the search for leftover objects failed.
  unhealthy-pod: >-
    A pod keeps failing, so the wait at the end of `up` cannot succeed. Before the run's first write, this is only a
    warning.
  unknown-finalizer: >-
    An object that is to be deleted has a finalizer that [belongs to no add-on](../how-to/charts.md#finalizers).
  unknown-hook: The chart of a built-in add-on has a Helm hook that gpu-lifecycle does not know, and `hooks` does not name.
  unsupported-upgrade: >-
    The vendor does not support this upgrade step, or this Kubernetes version. Or a downgrade would cross a
    [point of no return](../how-to/going-back.md#points-of-no-return).
  user-objects-at-risk: A CRD that is to be removed still holds users' objects, or its objects cannot be listed.
  volumes-in-use: A CSI driver that is to be removed still has volumes.
  workloads-running: >-
    Running work still depends on what is to be removed. If you waive this, running pods keep running where they can.
  wrong-cluster: >-
    The settings lead to another cluster than the one that the stack is bound to. If the cluster was replaced, use
    [`rebind` or `forget`](../how-to/lost.md).

# Of the same commands, with the severity `warning` or `info`.
warnings:
  adoption: The run takes over a Helm release. The finding lists any objects of the release that stay behind.
  adoption-changes: Taking over a Helm release changes these fields of the live objects, and restarts these pods.
  behaviour-changed: The upgrade crosses a release that [behaves differently](../how-to/upgrading.md#routes).
  borrowed-crd-differs: A CRD that was on the cluster before the stack differs from the chart's. It is left as it is.
  checks-deferred: >-
    The preview [does not yet know](../how-to/library.md#outputs-and-secrets-as-arguments) the cluster or a value, so
    the checks will run during `up`.
  crd-rules-unchecked: A new version of a CRD has CEL rules. Only the API server can evaluate those, so they were not checked.
  default-left-out: A default object of the chart is not installed, because one that already exists takes its place.
  defaults-changed: These default values of the chart differ between the old version and the new one.
  drift: Objects were changed outside the stack. `up --refresh` restores them.
  drift-restored: Objects were changed outside the stack, and this run restores them.
  driver-upgrade-manual: These nodes keep their old driver until you take the step that the finding prints.
  driver-upgrade-skipped: These nodes are excluded from driver upgrades, and keep their old driver until you change that.
  going-back: >-
    The add-on [goes back](../how-to/going-back.md) to a version that the stack ran before. The finding names the CRDs
    that stay at the newer version.
  hook-skipped: >-
    These [Helm hooks](hooks.md) do not run. They are delete hooks that `hooks` does not ask for, or they name no event
    that Helm knows.
  hooks-run: The run applies these [Helm hooks](hooks.md).
  kueue-not-configured: >-
    A shared Kueue lacks the resource transformations that GPUStack's queues need, so GPU quota is not enforced.
  left-to-others: >-
    Some objects, or marks such as a node's cordon, stay after a removal. Someone else relies on them or holds them, or
    nothing proves that they belong to the add-on.
  namespace-kept: A namespace is not deleted, because of the objects that it still holds.
  pod-security-loosened: An existing namespace gets a less strict Pod Security level until the add-on is removed.
  pods-not-evictable: These GPU pods cannot be evicted, and would stop NVIDIA's driver upgrade on their nodes.
  policy-advisory: Pulumi's resource graph breaks a [policy](policies.md) in a way that does not stop the run.
  reboot-may-be-needed: A GPU driver may still be loaded on these nodes.
  secret-in-name: A secret value is part of an object's name, and Pulumi does not encrypt names.
  set-back: The run reverts changes that an unfinished run made, and that the stack file no longer contains.
  shared-crd: >-
    Two charts ship different versions of the same CRD, and [only one is installed](../how-to/charts.md#what-charts-share).
  spent-waiver: A waiver in the stack file is for a change that this run does not make, or for another version.
  storage-not-migrated: An object could not be rewritten in the storage version of its CRD.
  stranded-workloads: These Jobs and pods will keep waiting for Kueue after it is removed.
  strays: The run deletes objects that an unfinished run created, and that the stack file no longer contains.
  unbound-waiver: >-
    A waiver in the stack file names a version, where it could name [one change](#waivers-for-one-change). The finding
    prints that narrower waiver.
  unhealthy-before-upgrade: Some nodes or pods were already unhealthy before the change.
  unknown-values: >-
    The chart [does not know a key](settings.md#keys-that-a-chart-does-not-know) in the add-on's values, or has no hook
    that matches an entry of `hooks`.
  untested-version: The chart is newer than any version that gpu-lifecycle knows.
  unverified: Readiness or Pod Security could not be checked, for example on a cluster that has no GPU.

# Of doctor, and of the commands that run its checks.
diagnosis:
  backend-restarting: The backend of a webhook or APIService is not ready yet, and may still be starting.
  backend-silent: A backend has ready pods, but a request to it fails.
  backend-unreachable: A backend has ready pods, but the API server cannot reach them.
  bad-certificate: The API server rejects a backend's certificate.
  cleanup-refused: >-
    A controller cannot release its finalizer, because its cleanup must create objects in a namespace that is being
    deleted.
  conflicting-resources: Two custom resources of a GPU operator conflict, for example by selecting the same node.
  controller-scaled-down: An add-on's controller is scaled to zero.
  dead-apiservice: An APIService has no working backend. That breaks API discovery, and keeps namespaces in Terminating.
  dead-conversion-webhook: A CRD's conversion webhook has no working backend.
  dead-webhook: An admission webhook has no working backend.
  driver-upgrade-failed: A node's driver upgrade has failed.
  driver-upgrade-manual: A node keeps its old driver until someone takes a manual step.
  driver-upgrade-skipped: A node is excluded from driver upgrades.
  driver-upgrade-stalled: A node's driver upgrade makes no progress.
  failed-release: The last operation on a Helm release failed.
  inactive-queue: A ClusterQueue or LocalQueue is not active.
  legacy-orphans: An earlier version of GPUStack has left objects that the present one does not use.
  mig-config-failed: A node's MIG layout could not be applied.
  migration-incomplete: A GPUStack migration has not finished.
  missing-controller: An add-on's controller has been deleted.
  no-usable-gpu: No node that accepts pods offers a GPU.
  node-residue: Nodes still have labels or other marks of an add-on that was removed.
  node-without-gpus: A GPU node offers no GPU.
  orphaned-finalizer: Objects have the finalizer of a controller that is gone, so deleting them would hang.
  pods-missing: A workload has no pods, and nothing is creating them.
  pods-refused: An admission policy, Pod Security or a quota refuses a workload's pods.
  release-in-progress: An operation on a Helm release has not finished, and Helm may still be running.
  runtime-class-conflict: A RuntimeClass that NVIDIA's operator needs exists with another handler.
  stale-helm-ownership: Objects of a Helm release remain, although the release is gone.
  stale-replicaset: An old pod holds a Lease that its replacement needs, so the rollout never ends.
  stopped-controller: A repair or a teardown has scaled a controller to zero.
  stranded-operand: A deletion waits for objects in a namespace that their controller no longer looks after.
  stuck-crd: A CRD stays in Terminating.
  stuck-finalizer: A deletion waits for a finalizer that is not being released.
  stuck-hook: The Job of a Helm hook never ends.
  stuck-namespace: A namespace stays in Terminating, and no other finding explains why.
  stuck-release: An operation on a Helm release was interrupted, and the release is still marked as busy.
  too-few-gpus: A node offers fewer GPUs than it has.
  toolkit-misconfigured: NVIDIA's container toolkit is not set up for the containerd of k3s or RKE2.
  unchecked: A read was forbidden or failed, so the checks that need it did not run.
  unhealthy-pod: A pod of an add-on is failing, or does not start.
  vendor-not-ready: A ClusterPolicy, DeviceConfig or similar resource reports that it is not ready.

# What repair, reset, bundle and verify say about their own work.
commands:
  claims-at-risk: "`reset` would delete a StatefulSet, and with it the StatefulSet's PersistentVolumeClaims."
  cleanup-skipped: "`repair` removed a finalizer, so the controller did not clean up anything outside the cluster."
  foreign-owner: >-
    `reset` found objects that a stack, Argo CD, Flux or OLM manages, or a controller that it cannot stop.
  no-backup: The backup folder is not writable, or the variable `CI` is set and you named no folder.
  not-collected: "`bundle` could not read something."
  objects-kept: "`reset` kept these objects, because it could not prove that they belong to the add-on."
  release-kept: "`reset` kept a Helm release whose chart is not built in."
  still-terminating: "`repair` fixed the cause, but Kubernetes had not finished the deletion within `--timeout`."
  verify-CHECK: A [row of `verify`](../how-to/verify.md) is not `ok`. CHECK is the row's first column, as in `verify-gpus`.
