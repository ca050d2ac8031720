name: Assay
description: Audits an LLM server that the job has started, and fails the job unless the verdict is a pass.

inputs:
  url:
    description: The server to audit, such as http://127.0.0.1:8000.
    required: true
  baseline:
    description: A URL or a saved run. With it, Assay asks whether the server is worse than this one.
    default: ""
  args:
    description: Further flags, quoted as in a shell, such as "--minutes 5 --skip speed".
    default: ""
  extras:
    description: Extras to install, such as "engine" for --reference with a model.
    default: ""
  out:
    description: The name of the run's folder, with no slash. It is uploaded as an artifact of that name.
    default: assay-run

outputs:
  verdict:
    description: pass, fail, inconclusive, or error if Assay could not run.
    value: ${{ steps.audit.outputs.verdict }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.11"
        update-environment: false
    - name: Install Assay
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
      # In an environment of its own, so that the server's packages stay as they are.
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/assay"
        "$RUNNER_TEMP/assay/bin/pip" install -q "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
    - id: audit
      name: Audit the server
      shell: bash
      env:
        URL: ${{ inputs.url }}
        BASELINE: ${{ inputs.baseline }}
        ARGS: ${{ inputs.args }}
        OUT: ${{ inputs.out }}
      run: |
        command=(check "$URL")
        if [ -n "$BASELINE" ]; then command=(compare "$BASELINE" "$URL"); fi
        # xargs splits the flags at a shell's quotes, and expands nothing.
        xargs -r printf '%s\0' <<<"$ARGS" >"$RUNNER_TEMP/assay-flags"
        mapfile -d '' flags <"$RUNNER_TEMP/assay-flags"
        code=0
        "$RUNNER_TEMP/assay/bin/assay" "${command[@]}" --out "$OUT" "${flags[@]}" || code=$?
        verdicts=(pass fail error inconclusive)
        echo "verdict=${verdicts[code]:-error}" >>"$GITHUB_OUTPUT"
        exit "$code"
    - if: always()
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.out }}
        path: ${{ inputs.out }}
        if-no-files-found: ignore
