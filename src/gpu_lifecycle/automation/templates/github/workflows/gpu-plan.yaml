# Comments on each pull request with the plan of the stacks that it changes. A blocker fails the check.
name: GPU plan
on: pull_request
permissions:
  contents: read
  id-token: write    # For signing in to a cloud.
  pull-requests: write
concurrency:
  group: gpu-plan-${{ github.event.pull_request.number }}
  cancel-in-progress: true
jobs:
  plan:
    # A fork gets no secrets. Push its commits to a branch here once you have read them.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 2    # The merge, and as its first parent the base branch.
      - uses: ./.github/actions/gpu-setup
        with:
          role: read
          kubeconfig: ${{ secrets.KUBECONFIG_READ }}
          kubeconfig-key: ${{ secrets.KUBECONFIG_READ_KEY }}
          backend: ${{ secrets.PULUMI_BACKEND_URL }}
          passphrase: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          token: ${{ secrets.PULUMI_ACCESS_TOKEN }}
      - name: Plan
        id: plan
        run: gpu-lifecycle fleet plan --changed-since HEAD^1 --output markdown > "$RUNNER_TEMP/plan.md"
      - name: Comment
        if: ${{ !cancelled() && steps.plan.outcome != 'skipped' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          MARK: <!-- gpu-lifecycle plan -->
        run: |
          issues="repos/$GITHUB_REPOSITORY/issues"
          { echo "$MARK"; echo; cat "$RUNNER_TEMP/plan.md"; } > "$RUNNER_TEMP/comment.md"
          ours='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id'
          found=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$ours")
          if [ -n "$found" ]; then
            gh api --silent --method PATCH "$issues/comments/${found##*$'\n'}" --field "body=@$RUNNER_TEMP/comment.md"
          else
            gh api --silent "$issues/$NUMBER/comments" --field "body=@$RUNNER_TEMP/comment.md"
          fi
