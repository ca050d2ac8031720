"""Starts a real LiteLLM proxy on loopback. .ci/install-servers installs it."""

import contextlib
import json

from assay.audit.launch import HOST, PORT, launch

KEY = "sk-key-of-the-test-proxy"
# Without these, LiteLLM fetches its lists from the internet.
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_TELEMETRY_DISABLED": "True",
}


@contextlib.contextmanager
def litellm_proxy(program, folder, models, **variables):
    """`models` maps each public name to its `litellm_params`. Limits "per minute" count each second here."""
    model_list = [{"model_name": name, "litellm_params": params} for name, params in models.items()]
    config = folder / "litellm.yaml"
    config.write_text(json.dumps({"model_list": model_list, "general_settings": {"master_key": KEY}}))
    command = [program, "--config", str(config), "--host", HOST, "--port", PORT]
    env = OFFLINE | {"LITELLM_RATE_LIMIT_WINDOW_SIZE": "1"} | variables
    with launch(command, folder / "litellm.log", env=env, ready_path="/health/liveliness") as server:
        yield server
