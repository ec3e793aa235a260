name: Set up gpu-lifecycle
description: Installs gpu-lifecycle and, given a role, its tools and credentials. Add your cloud's login at the end.
inputs:
  role:
    description: What the job does to the clusters, `read` or `apply`; empty if it reaches none
  kubeconfig:
    description: A kubeconfig with the context of every stack; empty if it is encrypted, or your cloud's login writes it
  kubeconfig-key:
    description: The passphrase of kubeconfigs/ROLE.gpg, which then takes the place of `kubeconfig`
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
    - name: Get the tools
      if: inputs.role != ''
      shell: bash
      run: gpu-lifecycle tools install
    - name: Log in
      if: inputs.role != ''
      shell: bash
      env:
        ROLE: ${{ inputs.role }}
        KUBECONFIG_TEXT: ${{ inputs.kubeconfig }}
        KUBECONFIG_KEY: ${{ inputs.kubeconfig-key }}
        BACKEND: ${{ inputs.backend }}
        PASSPHRASE: ${{ inputs.passphrase }}
        TOKEN: ${{ inputs.token }}
      run: |
        umask 077
        # A secret holds 48 KB at most, so a large fleet's kubeconfig is committed, encrypted.
        if [ -n "$KUBECONFIG_KEY" ]; then
          printf '%s' "$KUBECONFIG_KEY" | gpg --batch --quiet --no-autostart --passphrase-fd 0 --decrypt "kubeconfigs/$ROLE.gpg"
        else
          printf '%s' "$KUBECONFIG_TEXT"
        fi > "$RUNNER_TEMP/kubeconfig"
        printf '%s' "$PASSPHRASE" > "$RUNNER_TEMP/passphrase"
        {
          echo "GPU_LIFECYCLE_KUBECONFIG=$RUNNER_TEMP/kubeconfig"
          echo "KUBECONFIG=$RUNNER_TEMP/kubeconfig"    # A cloud's login adds its contexts there.
          echo "GPU_LIFECYCLE_BACKUP_DIR=$RUNNER_TEMP/backups"
          # Only if it is set: Pulumi would encrypt a new stack with an empty passphrase.
          [ -z "$PASSPHRASE" ] || echo "PULUMI_CONFIG_PASSPHRASE_FILE=$RUNNER_TEMP/passphrase"
          [ -z "$BACKEND" ] || echo "PULUMI_BACKEND_URL=$BACKEND"
          [ -z "$TOKEN" ] || echo "PULUMI_ACCESS_TOKEN=$TOKEN"
        } >> "$GITHUB_ENV"
