name: Weft review
description: Reviews a pull request with Weft, and posts one review with inline comments and suggestions.

inputs:
  pr:
    description: The pull request's number.
    default: ${{ github.event.pull_request.number }}
  post:
    description: Whether to post the review. It needs the permission `pull-requests` to write.
    default: "true"
  fail_on:
    description: Fail the job on a finding of this severity or worse. One of high, medium and low.
    default: ""
  test:
    description: A test command with which to prove findings. It is never run on a fork's code.
    default: ""
  focus:
    description: What to look at most.
    default: ""
  provider:
    description: The provider of the agents, such as claude or codex. By default, the one whose key is set.
    default: ""
  budget:
    description: The most that one review may spend, such as $5.
    default: ""
  token:
    description: The token with which to read the pull request and to post.
    default: ${{ github.token }}

outputs:
  sarif:
    description: The path of the findings as SARIF. It is empty if the review did not complete.
    value: ${{ steps.review.outputs.sarif }}
  run_id:
    description: The id of Weft's run.
    value: ${{ steps.review.outputs.run_id }}

# No expression is written into a script. Each value reaches its step as a variable.
runs:
  using: composite
  steps:
    - id: check
      name: Check that the checkout is not the pull request's
      shell: bash
      env:
        PR: ${{ inputs.pr }}
        EVENT_PR: ${{ github.event.pull_request.number }}
        EVENT_HEAD: ${{ github.event.pull_request.head.sha }}
      run: |
        if [[ ! $PR =~ ^[0-9]+$ ]]; then
          echo "::error::Run this on a pull request, or give its number as pr."
          exit 1
        fi
        if [ "$(git rev-parse --is-shallow-repository)" != false ]; then
          echo "::error::Check out the repository first, with fetch-depth: 0."
          exit 1
        fi
        if [ "$PR" = "$EVENT_PR" ] && git merge-base --is-ancestor "$EVENT_HEAD" HEAD 2>/dev/null; then
          echo "::error::The checkout has the pull request's own workflows and settings. Check out its base instead."
          exit 1
        fi
        echo "runs=$(git rev-parse --path-format=absolute --git-common-dir)/weft/runs" >> "$GITHUB_OUTPUT"

    - id: install
      name: Install Weft and its sandbox
      shell: bash
      working-directory: ${{ runner.temp }}
      run: |
        if [ "$RUNNER_OS" = Linux ] && ! { command -v bwrap && command -v socat; } > /dev/null; then
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap socat
        fi
        # Ubuntu forbids the user namespaces that the sandbox needs. Only a throwaway machine is changed.
        if [ "$RUNNER_ENVIRONMENT" = github-hosted ] && [ -e /proc/sys/kernel/apparmor_restrict_unprivileged_userns ]; then
          sudo sysctl -qw kernel.apparmor_restrict_unprivileged_userns=0
        fi
        python3 -m venv weft
        weft/bin/pip install --quiet "$GITHUB_ACTION_PATH"

    - name: Restore the journal
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.check.outputs.runs }}
        key: weft-review-${{ inputs.pr }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: weft-review-${{ inputs.pr }}-

    - id: review
      name: Review
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        PR: ${{ inputs.pr }}
        POST: ${{ inputs.post }}
        FAIL_ON: ${{ inputs.fail_on }}
        TEST: ${{ inputs.test }}
        FOCUS: ${{ inputs.focus }}
        PROVIDER: ${{ inputs.provider }}
        BUDGET: ${{ inputs.budget }}
        EVENT_HEAD: ${{ github.event.pull_request.head.sha }}
        RUNS: ${{ steps.check.outputs.runs }}
        OWN_CODE: ${{ format('{0}', github.event.pull_request.number) == inputs.pr && github.event.pull_request.head.repo.full_name == github.repository }}
      run: |
        weft="$RUNNER_TEMP/weft/bin/weft"
        arguments=("--pr=$PR")
        case $POST in
          true) arguments+=(--post) ;;
          false) ;;
          *) echo "::error::post must be true or false."; exit 1 ;;
        esac
        [ -z "$FAIL_ON" ] || arguments+=("--fail-on=$FAIL_ON")
        [ -z "$FOCUS" ] || arguments+=("--focus=$FOCUS")
        if [ -n "$TEST" ] && [ "$OWN_CODE" = true ]; then
          arguments+=("--test=$TEST")
        elif [ -n "$TEST" ]; then
          echo "::notice::Findings are not proved, since test would run code that may come from a fork."
        fi

        # Setting post is the approval of its gate. No other gate is approved.
        export XDG_CONFIG_HOME="$RUNNER_TEMP/weft-config"
        mkdir -p "$XDG_CONFIG_HOME/weft"
        python3 -I -c 'import json, os; print(json.dumps({
            "approval": {"actions": {"Post a review on *": "auto"}},
            "defaults": {name: os.environ[name.upper()] for name in ("provider", "budget") if os.environ[name.upper()]},
        }))' > "$XDG_CONFIG_HOME/weft/config.json"
        # Git gets the token for this host alone, so the checkout need not hold it. The first entry drops other helpers.
        export GIT_CONFIG_COUNT=2 GIT_CONFIG_KEY_0=credential.helper GIT_CONFIG_VALUE_0=
        export GIT_CONFIG_KEY_1="credential.$GITHUB_SERVER_URL.helper"
        export GIT_CONFIG_VALUE_1="!f() { echo username=x-access-token; echo password=\$GH_TOKEN; }; f"

        # Agents' words reach the log, where the runner must not take them for commands.
        resume_commands=$(python3 -I -c 'import secrets; print(secrets.token_hex())')
        echo "::stop-commands::$resume_commands"
        trap 'echo "::$resume_commands::"' EXIT

        # A run that an earlier job left unfinished goes on, so that its agents are not paid for again.
        unfinished="$RUNS/unfinished-$(printf '%s\0' "${arguments[@]}" "$PROVIDER" "$EVENT_HEAD" | git hash-object --stdin)"
        if [ -f "$unfinished" ] && run=$(cat "$unfinished") && "$weft" resume "$run" ${BUDGET:+"--budget=$BUDGET"} --detach; then
          echo "Going on with $run."
        else
          run=$("$weft" run review "${arguments[@]}" --detach)
          echo "$run" > "$unfinished"
        fi
        echo "run_id=$run" >> "$GITHUB_OUTPUT"
        code=0
        "$weft" status "$run" --watch < /dev/null || code=$?
        if [ $code = 0 ] || [ $code = 4 ]; then
          rm "$unfinished"
          "$weft" report "$run" --format sarif > "$RUNNER_TEMP/weft-review.sarif"
          echo "sarif=$RUNNER_TEMP/weft-review.sarif" >> "$GITHUB_OUTPUT"
          "$weft" report "$run" --format markdown >> "$GITHUB_STEP_SUMMARY"
        fi
        exit $code

    - id: stop
      name: Stop the run, if it has not ended
      if: always() && steps.review.outputs.run_id && !steps.review.outputs.sarif
      shell: bash
      env:
        RUN: ${{ steps.review.outputs.run_id }}
      run: |
        "$RUNNER_TEMP/weft/bin/weft" cancel "$RUN" > /dev/null || true

    - name: Save the journal
      if: always() && steps.review.outputs.run_id
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.check.outputs.runs }}
        key: weft-review-${{ inputs.pr }}-${{ github.run_id }}-${{ github.run_attempt }}
