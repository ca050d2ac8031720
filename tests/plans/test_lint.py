import pytest

from assay.curves.file import parse_curve
from assay.curves.recipes.lint import lint_recipe

CURVE = parse_curve("m:\n  thinking_on: {1: 1.84, 2: 2.50, 3: 2.99, 7: 3.91}\n", "curve.yaml")
SERVE = (
    'vllm serve m --speculative-config "{\\"num_speculative_tokens\\": $K, '
    '\\"rejection_sample_method\\": \\"synthetic\\", \\"synthetic_acceptance_length\\": ${AL}}"\n'
)

# Each is right as written, and wrong once 2.99 becomes 2.98 (or 1.99, 1.98; or 0.6633, 0.66).
RECIPES = {
    "variables.sh": 'K="${K:-3}"\nAL=${AL:-2.99}  # AL=9\n' + SERVE,
    "defaults.sh": ': "${K:=3}"\n: "${AL:=2.99}"\n' + SERVE,
    "case.sh": 'case "$CONC" in\n 1|2) K=7; AL=3.91;;\n 8) K=3; AL=2.99;;\n *) exit 1;;\nesac\n' + SERVE,
    "table.sh": "K=${K:-2}\ncase $K in 2) AL=2.5;; 3) AL=2.99;; *) echo no >&2; exit 1;; esac\n" + SERVE,
    "apart.sh": 'if [ "$CONC" -le 4 ]; then K=7; else K=3; fi\n'
    "if (( CONC > 4 )); then AL=2.99; else AL=3.91; fi\n" + SERVE,
    "lists.sh": "K=2; AL=2.5\n[[ $C == 1 && $D != x ]] && K=3 && AL=2.99\n" + SERVE,
    "function.sh": "start() {\n" + SERVE + "}\nK=2 AL=2.5\nstart\nK=3\nAL=2.99\nstart > log 2>&1 &\n",
    "eval.sh": 'STEPS=3\nif [ "${EVAL_ONLY:-false}" != true ]; then\n'
    " export SGLANG_SIMULATE_ACC_LEN=2.99\nfi\n"
    'ARGS=(\n # --speculative-num-steps 5\n --speculative-num-steps "$STEPS"\n'
    ' --speculative-num-draft-tokens $((STEPS + 1)))\nCMD=(sglang "${ARGS[@]}")\n"${CMD[@]}" | tee log\n',
    "twice.sh": "export SGLANG_SIMULATE_ACC_LEN=2.99\nsglang --speculative-num-steps 3\n"
    "export SGLANG_SIMULATE_ACC_LEN=2.5\nsglang --speculative-num-steps 2\n",
    "dflash.sh": "SGLANG_SIMULATE_ACC_LEN=2.99 sglang --speculative-algorithm DFLASH \\\n"
    "  --speculative-num-steps 1 --speculative-num-draft-tokens 4\n",
    "trtllm.sh": "N=3\ncat > c.yml <<EOF\nspeculative_config:\n  max_draft_len: $N\nEOF\n"
    "export TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS=1.99\ntrtllm-serve m --config c.yml\n",
    "atom.sh": "atom --num-speculative-tokens=3 --spec-decode-acceptance-rate 0.6633\n",
    "rates.sh": "llama-server --spec-draft-n-max 3 --spec-synth-rates 0.99,0.6,0.4 -t 2\n",
    "long.sh": """source lib.sh
check_env_vars MODEL CONC
case "$CONC" in
  1|2) DEPTH="${DEPTH:-0}" ;;
  8) DEPTH="${DEPTH:-3}" ;;
  *) DEPTH=2 ;;
esac
MODE=mtp
if [ "$DEPTH" -eq 0 ]; then MODE=""; fi
SPEC=()
if [ "$MODE" = mtp ] && [ -d /models ] && grep -q x y; then
  case "$DEPTH" in
    2) SYNTHETIC_ACCEPT_LEN=2.50 ;;
    3) SYNTHETIC_ACCEPT_LEN=2.99 ;;
    *) echo "none for num_speculative_tokens=$DEPTH" >&2; exit 1 ;;
  esac
  SPEC=(--num-speculative-tokens "$DEPTH" --spec-decode-acceptance-length "$SYNTHETIC_ACCEPT_LEN")
fi
if [ "${#SPEC[@]}" -gt 0 ]; then ROWS=$((DEPTH + 1)); fi
CMD=(serve "$MODEL" --rows "$ROWS" "${SPEC[@]}")
"""
    + "".join(f'if [ -n "$OPTION{n}" ]; then CMD+=(--option{n}); fi\n' for n in range(20))
    + """printf '%q ' "${CMD[@]}" | tee command.txt\n"${CMD[@]}" > "$LOG" 2>&1 &\nexit $?\n""",
    "launcher.sh": "export DECODE_MTP_SIZE=3\nexport DSV4_GOLDEN_AL=2.99\nbash submit.sh\n",
    "split.yaml": "backend:\n  prefill_environment: {SGLANG_SIMULATE_ACC_LEN: '2.99'}\n"
    "  decode_environment: {SGLANG_SIMULATE_ACC_LEN: '2.990'}\n  sglang_config:\n"
    "    prefill: {speculative-num-steps: 1}\n    decode: {speculative-num-steps: 3}\n",
    "json.yaml": "args:\n  speculative-config:"
    ' \'{"num_speculative_tokens":3,"synthetic_acceptance_length":2.99}\'\n',
    "jobs.yaml": "- {env: [SGLANG_SIMULATE_ACC_LEN=2.5], args: [--speculative-num-steps, '2']}\n"
    "- env: [{name: SGLANG_SIMULATE_ACC_LEN, value: '2.99'}]\n  args: [--speculative-dspark-block-size, 3]\n",
    "override.yaml": "base: {env: {TILERT_SIMULATE_ACC_LEN: 2.5}, args: {num-mtp: 2}}\n"
    "override_deep: {env: {TILERT_SIMULATE_ACC_LEN: 2.99}, args: {num-mtp: 3}}\n",
}


def lint(folder, name, text, **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)
    return lint_recipe(folder / name, CURVE, **options)


def statuses(findings):
    return {finding.status.value for finding in findings}


@pytest.mark.parametrize("name", RECIPES)
def test_a_right_pin_passes_and_one_digit_fails_it(tmp_path, name):
    assert statuses(lint(tmp_path, name, RECIPES[name])) == {"pass"}
    wrong = RECIPES[name].replace(".99", ".98").replace("0.6633", "0.66")
    failure = next(f for f in lint(tmp_path, name, wrong) if f.status == "fail")
    line = wrong.split("\n")[int(failure.arm.rpartition(":")[2]) - 1]
    assert ".98" in line or "0.66" in line


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("K=3\nAL=$(yq .al curve.yaml)\n" + SERVE, "inconclusive"),
        ("AL=2.99\n" + SERVE, "inconclusive"),
        ("export SGLANG_SIMULATE_ACC_LEN=2.5 NUM_SPEC_TOKENS=3\nexit $?\n", "fail"),
        ("export SGLANG_SIMULATE_ACC_LEN=2.99\nbash serve.sh\n", "inconclusive"),
        ('llama-server --spec-draft-n-max 3 --spec-synth-rates "0.99, 0.6, 0.4"\n', "pass"),
        ("llama-server --spec-draft-n-max 3 --spec-synth-rates 0.99,1.0,${LAST}\n", "inconclusive"),
        ("llama-server --spec-draft-n-max 3 --spec-synth-rates 1.99\n", "fail"),
        ("LLAMA_ARG_SPEC_DRAFT_N_MAX=3 LLAMA_ARG_SPEC_SYNTH_RATES=1,0.99,0 llama-server\n", "pass"),
        ('vllm "{synthetic_acceptance_length: 2.99, num_speculative_tokens: 3, $MORE}"\n', "pass"),
        ("K=4\nAL=2.99\n" + SERVE, "fail"),
        ("K=3\nAL=2.99\n" + SERVE.replace('"synthetic\\"', '"block\\"'), "fail"),
        ("export TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS=2.99\nNUM_SPEC_TOKENS=3\n", "fail"),
        ("# SGLANG_SIMULATE_ACC_LEN=2\nsglang --speculative-num-steps 3\n", "skipped"),
    ],
)
def test_what_cannot_pass(tmp_path, text, status):
    assert statuses(lint(tmp_path, "recipe.sh", text)) == {status}


def test_a_branch_that_changes_only_the_draft_length_fails(tmp_path):
    text = 'K=3; AL=2.99\nif [ "$CONC" -ge 64 ]; then K=1; fi\n' + SERVE
    assert statuses(lint(tmp_path, "recipe.sh", text)) == {"pass", "fail"}


def test_a_master_file_pins_a_recipe_from_outside(tmp_path):
    lint(tmp_path, "benchmarks/multi_node/srt-slurm-recipes/a.yaml", "decode: {num-speculative-tokens: 3}")
    settings = "[SYNTHETIC_ACCEPTANCE=true, SYNTHETIC_ACCEPTANCE_LENGTH={}, CONFIG_FILE=recipes/{}.yaml]"
    rows = {"good": (2.99, "a"), "bad": (2.5, "a"), "lost": (2.99, "b")}
    master = "".join(f"{key}: {{prefill: {{extra: {settings.format(*row)}}}}}\n" for key, row in rows.items())
    assert [f.status for f in lint(tmp_path, "configs/m.yaml", master)] == ["pass", "fail", "inconclusive"]
    assert statuses(lint(tmp_path, "configs/m.yaml", master, entry="go*")) == {"pass"}


def test_a_prefill_worker_may_carry_the_decode_workers_rates(tmp_path):
    text = (
        "backend:\n  prefill_environment: {LLAMA_ARG_SPEC_SYNTH_RATES: '0.99,0.6,0.4'}\n  sglang_config:\n"
        "    prefill: {speculative-num-steps: 1}\n    decode: {speculative-num-steps: 3}\n"
    )
    assert statuses(lint(tmp_path, "split.yaml", text)) == {"pass"}
