"""Real faults of Ollama 0.24.0, found with no knowledge of that server's faults."""

import os

import pytest

from assay.evidence.run import Run
from tests.faults.outcomes import failed
from tests.servers import launchers
from tests.support.reciter import write_reciter

pytestmark = pytest.mark.e2e
DEFAULT_WINDOW = 4096  # without a large GPU


@pytest.fixture(scope="module")
def ollama(request, tmp_path_factory):
    if not os.environ.get("ASSAY_TEST_OLLAMA"):
        pytest.skip("needs Ollama; .ci/run sets it up")
    canary, folder = request.getfixturevalue("canary"), tmp_path_factory.mktemp("ollama")
    modelfile = (canary / "Modelfile").read_text()
    # The `context` probe skips a canary, and a trained model takes minutes to read so much.
    reciter = write_reciter(folder / "reciter.gguf", ["Hello", "Ġthere"], "{{ messages[-1].content }}")
    files = {"canary": canary / "canary.gguf", "reciter": reciter}
    models = {name: modelfile.replace("./canary.gguf", str(path)) for name, path in files.items()}
    with launchers.ollama(os.environ["ASSAY_TEST_OLLAMA"], folder, models) as server:
        yield server


def test_its_other_apis_have_faults(ollama, audit):
    result = audit(ollama.url, "routes", model="canary")
    assert failed(result) == {"routes.ending", "routes.rules"}
    assert "through Responses" in result.find("routes.ending").summary
    assert "is called 'completed'" in result.find("routes.ending").summary
    assert "through Messages" in result.find("routes.rules").summary


def test_a_long_prompt_is_cut_silently_at_the_default_window(ollama, audit):
    result = audit(ollama.url, "context", model="reciter", context_tokens=512)
    assert failed(result) == {"context.window"}
    assert f"was silently cut to {DEFAULT_WINDOW:,}" in result.find("context.window").summary
    with Run.open(result.run) as run:
        server = run.manifest.arms["candidate"].server
    assert (server.dialect, server.version, server.context_tokens) == ("ollama", "0.24.0", DEFAULT_WINDOW)
