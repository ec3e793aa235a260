name: Set up gpu-lifecycle
description: Installs gpu-lifecycle and, given credentials, its tools. Add your cloud's login here.
inputs:
  kubeconfig:
    description: A kubeconfig with the context of every stack
  backend:
    description: The address of Pulumi's backend; empty for Pulumi Cloud
  passphrase:
    description: The passphrase of the stacks' secrets, if they have one
  token:
    description: The access token of Pulumi Cloud, if that is the backend
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.12"
    - name: Install
      shell: bash
      run: |
        python -m venv .venv
        .venv/bin/pip install --quiet --requirement requirements.txt
        if [ ! -x .venv/bin/gpu-lifecycle ]; then
          echo "::error file=requirements.txt::Add gpu-lifecycle to requirements.txt."
          exit 1
        fi
        echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
    - name: Log in
      if: inputs.kubeconfig != ''
      shell: bash
      env:
        KUBECONFIG_TEXT: ${{ inputs.kubeconfig }}
        BACKEND: ${{ inputs.backend }}
        PASSPHRASE: ${{ inputs.passphrase }}
        TOKEN: ${{ inputs.token }}
      run: |
        gpu-lifecycle tools install
        umask 077
        printf '%s' "$KUBECONFIG_TEXT" > "$RUNNER_TEMP/kubeconfig"
        printf '%s' "$PASSPHRASE" > "$RUNNER_TEMP/passphrase"
        {
          echo "GPU_LIFECYCLE_KUBECONFIG=$RUNNER_TEMP/kubeconfig"
          echo "GPU_LIFECYCLE_BACKUP_DIR=$RUNNER_TEMP/backups"
          # Only if it is set: Pulumi would encrypt a new stack with an empty passphrase.
          [ -z "$PASSPHRASE" ] || echo "PULUMI_CONFIG_PASSPHRASE_FILE=$RUNNER_TEMP/passphrase"
          [ -z "$BACKEND" ] || echo "PULUMI_BACKEND_URL=$BACKEND"
          [ -z "$TOKEN" ] || echo "PULUMI_ACCESS_TOKEN=$TOKEN"
        } >> "$GITHUB_ENV"
