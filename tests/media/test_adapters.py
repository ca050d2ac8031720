import json

import pytest

from assay import compare, write_canary
from tests.faults.outcomes import failed, status

CHECKS = ("adapters.effect", "adapters.cached", "adapters.beside")


def test_adapters_that_are_kept_apart_pass(adapted, audit):
    result = audit(adapted().url, "adapters")
    assert [status(result, check) for check in CHECKS] == ["pass"] * 3


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("adapter-ignored", "adapters.effect"),
        ("cache-ignores-adapter", "adapters.cached"),
        ("batch-shares-adapter", "adapters.beside"),
    ],
)
def test_a_fault_fails_its_check(adapted, audit, fault, check):
    assert check in failed(audit(adapted(fault).url, "adapters"))


def test_a_candidate_that_lost_its_adapters_does_not_pass(adapted, mock, tmp_path):
    result = compare(
        adapted().url, mock().url, probes="completion,adapters", out=tmp_path / "run", page=False
    )
    assert status(result, "adapters.effect") == "inconclusive"


def test_a_canary_s_adapters_differ_and_are_replaced_with_it(tmp_path):
    write_canary(tmp_path, gguf=True, adapters=2)
    first, second = ((tmp_path / f"adapter-{n}/adapter_model.safetensors").read_bytes() for n in (1, 2))
    assert first != second and (tmp_path / "adapter-2.gguf").exists()
    assert json.loads((tmp_path / "adapter-1/adapter_config.json").read_text())["peft_type"] == "LORA"
    write_canary(tmp_path)
    assert not list(tmp_path.glob("adapter-*"))


@pytest.mark.e2e
def test_llama_cpp_applies_a_canary_s_adapters(llama_server, audit, tmp_path):
    folder = write_canary(tmp_path / "canary", gguf=True, adapters=2)
    files = ",".join(str(folder / f"adapter-{number}.gguf") for number in (1, 2))
    flags = ("-c", "4096", "-np", "2", "--lora", files)
    result = audit(llama_server("canary", *flags, "--cache-ram", "0").url, "adapters")
    assert [status(result, check) for check in CHECKS] == ["pass"] * 3
    # A real fault of b9222: its cache in host memory leaves the adapter out of its key.
    assert failed(audit(llama_server("canary", *flags).url, "adapters")) == {"adapters.cached"}
