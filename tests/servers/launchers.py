"""Starts real servers on loopback, with telemetry and cloud look-ups off."""

import contextlib
import os
import subprocess
from pathlib import Path

from assay.audit.launch import HOST, PORT, launch

SGLANG_KERNELS = Path(__file__).parents[1] / "support" / "sglang_kernels"
ONE_OFFLINE_CORE = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}


@contextlib.contextmanager
def ollama(program, folder, models):
    """`models` maps each name to the text of its Modelfile."""
    own = {"HOME": str(folder), "OLLAMA_MODELS": str(folder / "models"), "OLLAMA_NO_CLOUD": "1"}
    listening = own | {"OLLAMA_HOST": f"{HOST}:{PORT}"}
    with launch(
        [program, "serve"], folder / "ollama.log", env=listening, ready_path="/api/version"
    ) as server:
        for name, text in models.items():
            modelfile = folder / f"{name}.Modelfile"
            modelfile.write_text(f"{text}\nPARAMETER num_thread 1\n")
            env = os.environ | own | {"OLLAMA_HOST": server.url}
            subprocess.run(
                [program, "create", name, "-f", modelfile], env=env, check=True, capture_output=True
            )
        yield server


def sglang(environment, model, log, window):
    """The server, scheduler, cache and parsers are SGLang's own. The arithmetic is plain PyTorch."""
    flags = f"""
        --host {HOST} --port {PORT} --device cpu --dtype float32 --attention-backend torch_native
        --sampling-backend pytorch --disable-overlap-schedule --context-length {window}
        --max-total-tokens 16384 --max-running-requests 8 --sleep-on-idle
        --enable-metrics --enable-cache-report --tool-call-parser qwen
    """
    env = ONE_OFFLINE_CORE | {
        "PYTHONPATH": str(SGLANG_KERNELS),
        "SGLANG_USE_CPU_ENGINE": "1",
        "SGLANG_HOST_IP": HOST,
        "TORCHDYNAMO_DISABLE": "1",
    }
    command = [str(environment / "bin/python"), "-m", "sglang.launch_server", "--model-path", str(model)]
    return launch([*command, *flags.split()], log, env=env, ready_path="/ready")


def vllm(environment, model, log, window):
    flags = f"""
        --host {HOST} --port {PORT} --enforce-eager --dtype float32 --max-model-len {window} --max-num-seqs 8
        --enable-prompt-tokens-details --enable-auto-tool-choice --tool-call-parser hermes
    """
    env = ONE_OFFLINE_CORE | {
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_HOST_IP": HOST,
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_SERVER_DEV_MODE": "1",  # for the routes that show its settings and reset its cache
    }
    return launch([str(environment / "bin/vllm"), "serve", str(model), *flags.split()], log, env=env)
