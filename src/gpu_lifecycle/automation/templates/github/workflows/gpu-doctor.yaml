# Fails if `doctor` finds a blocker on any cluster, or if a cluster cannot be read in full.
name: GPU doctor
on:
  schedule:
    - cron: "43 * * * *"
  workflow_dispatch:
permissions:
  contents: read
  id-token: write    # For signing in to a cloud.
concurrency:
  group: gpu-doctor
  cancel-in-progress: false
jobs:
  doctor:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # It gets no access to Pulumi's state. If a stack file does not name its cluster, add `backend`, `passphrase`
      # and `token` as in gpu-drift.yaml.
      - uses: ./.github/actions/gpu-setup
        with:
          role: read
          kubeconfig: ${{ secrets.KUBECONFIG_READ }}
          kubeconfig-key: ${{ secrets.KUBECONFIG_READ_KEY }}
      - name: Doctor
        run: gpu-lifecycle fleet doctor --output markdown >> "$GITHUB_STEP_SUMMARY"
