# Rolls the main branch out, wave by wave. A wave that fails, or does not last its soak, skips all later ones.
# Every stack runs, not only those that this push changes: an earlier rollout may have halted or been skipped.
name: GPU apply
on:
  push:
    branches: [main]
    paths-ignore: ["**.md"]
  workflow_dispatch:
permissions:
  contents: read
  id-token: write    # For the waves: a called workflow gets no more than its caller has.
concurrency:
  group: gpu-apply
  cancel-in-progress: false
jobs:
  fleet:
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      waves: ${{ steps.list.outputs.waves }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/gpu-setup
      - name: List the waves
        id: list
        env:
          WAVE_JOBS: 6    # For more waves, add jobs below and raise this.
        run: |
          gpu-lifecycle fleet list --output json > "$RUNNER_TEMP/fleet.json"
          python - "$RUNNER_TEMP/fleet.json" >> "$GITHUB_OUTPUT" <<'PYTHON'
          import json, os, sys
          waves = json.load(open(sys.argv[1]))["waves"]
          if len(waves) > int(os.environ["WAVE_JOBS"]):
              sys.exit(f"The fleet has {len(waves)} waves. Add a job for each to gpu-apply.yaml, and raise WAVE_JOBS.")
          print("waves=" + json.dumps(waves))
          PYTHON
  wave-1:
    needs: [fleet]
    if: fromJSON(needs.fleet.outputs.waves)[0] != null
    uses: ./.github/workflows/gpu-wave.yaml
    with:
      wave: ${{ toJSON(fromJSON(needs.fleet.outputs.waves)[0]) }}
    secrets: inherit
  wave-2:
    needs: [fleet, wave-1]
    if: fromJSON(needs.fleet.outputs.waves)[1] != null
    uses: ./.github/workflows/gpu-wave.yaml
    with:
      wave: ${{ toJSON(fromJSON(needs.fleet.outputs.waves)[1]) }}
    secrets: inherit
  wave-3:
    needs: [fleet, wave-2]
    if: fromJSON(needs.fleet.outputs.waves)[2] != null
    uses: ./.github/workflows/gpu-wave.yaml
    with:
      wave: ${{ toJSON(fromJSON(needs.fleet.outputs.waves)[2]) }}
    secrets: inherit
  wave-4:
    needs: [fleet, wave-3]
    if: fromJSON(needs.fleet.outputs.waves)[3] != null
    uses: ./.github/workflows/gpu-wave.yaml
    with:
      wave: ${{ toJSON(fromJSON(needs.fleet.outputs.waves)[3]) }}
    secrets: inherit
  wave-5:
    needs: [fleet, wave-4]
    if: fromJSON(needs.fleet.outputs.waves)[4] != null
    uses: ./.github/workflows/gpu-wave.yaml
    with:
      wave: ${{ toJSON(fromJSON(needs.fleet.outputs.waves)[4]) }}
    secrets: inherit
  wave-6:
    needs: [fleet, wave-5]
    if: fromJSON(needs.fleet.outputs.waves)[5] != null
    uses: ./.github/workflows/gpu-wave.yaml
    with:
      wave: ${{ toJSON(fromJSON(needs.fleet.outputs.waves)[5]) }}
    secrets: inherit
