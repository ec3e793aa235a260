# Fails if anyone has changed what a stack applied, or if a cluster is unhealthy or cannot be asked.
name: GPU drift
on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:
permissions:
  contents: read
  id-token: write    # For signing in to a cloud.
jobs:
  drift:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/gpu-setup
        with:
          role: read
          kubeconfig: ${{ secrets.KUBECONFIG_READ }}
          kubeconfig-key: ${{ secrets.KUBECONFIG_READ_KEY }}
          backend: ${{ secrets.PULUMI_BACKEND_URL }}
          passphrase: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          token: ${{ secrets.PULUMI_ACCESS_TOKEN }}
      - name: Drift
        run: gpu-lifecycle fleet plan --drift --detailed-exitcode --output markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Status
        if: ${{ !cancelled() }}
        run: gpu-lifecycle fleet status --output markdown >> "$GITHUB_STEP_SUMMARY"
