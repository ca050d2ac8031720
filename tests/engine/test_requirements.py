import sys

import pytest


@pytest.mark.parametrize(
    ("absent", "command"),
    [
        ("llguidance", "demo"),
        ("safetensors", "serve folder --port 0"),
        ("safetensors", "train-drafter folder"),
    ],
)
def test_pytorch_alone_is_not_taken_for_the_engine_extra(assay, monkeypatch, tmp_path, absent, command):
    (tmp_path / "folder").mkdir()
    monkeypatch.setitem(sys.modules, absent, None)
    result = assay(*command.split())
    assert result.exit_code == 2
    assert f"{absent} is not installed" in result.output
    assert "pip install '.[engine]'" in result.output
