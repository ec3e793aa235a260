# One wave of gpu-apply.yaml: a runner per stack, and then the soak.
name: GPU wave
on:
  workflow_call:
    inputs:
      wave:
        description: One of the `waves` of `gpu-lifecycle fleet list --output json`
        type: string
        required: true
permissions:
  contents: read
  id-token: write    # For signing in to a cloud.
jobs:
  up:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    environment: clusters
    strategy:
      fail-fast: false    # It would cancel runs that are halfway through a cluster.
      max-parallel: ${{ fromJSON(inputs.wave).concurrency }}
      matrix:
        stack: ${{ fromJSON(inputs.wave).stacks }}
    concurrency:
      group: gpu-stack-${{ matrix.stack }}
      cancel-in-progress: false
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/gpu-setup
        with:
          role: apply
          kubeconfig: ${{ secrets.KUBECONFIG_APPLY }}
          kubeconfig-key: ${{ secrets.KUBECONFIG_APPLY_KEY }}
          backend: ${{ secrets.PULUMI_BACKEND_URL }}
          passphrase: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          token: ${{ secrets.PULUMI_ACCESS_TOKEN }}
      - name: Up
        env:
          STACK: ${{ matrix.stack }}
        # With exec, a cancellation reaches the command, which lets Pulumi save its state and free its lock.
        run: exec gpu-lifecycle up --stack "$STACK" --yes
      - name: Keep the backups
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: backups-${{ fromJSON(inputs.wave).name }}-${{ strategy.job-index }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/backups
          if-no-files-found: ignore
          retention-days: 90
  soak:
    needs: up
    runs-on: ubuntu-latest
    timeout-minutes: 360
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
      - name: Soak
        env:
          WAVE: ${{ fromJSON(inputs.wave).name }}
        run: gpu-lifecycle fleet soak --wave "$WAVE"
