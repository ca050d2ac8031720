"""A server behind TLS. Trusted certificates are read when Python starts, so each test runs the command."""

import os
import ssl
import subprocess
import sys

import pytest
import trustme

from tests.support.mock_server import Behaviour, Mock, serve_app


@pytest.fixture
def check_over_tls(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def check(**environment):
        with serve_app(Mock(Behaviour()).app(), tls) as url:
            command = [sys.executable, "-m", "assay", "check", url, "--probes", "completion"]
            environment = os.environ | {"no_proxy": "127.0.0.1"} | environment
            return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return check


def test_a_trusted_server_is_audited(check_over_tls):
    done = check_over_tls(SSL_CERT_FILE="ca.pem")
    assert done.returncode == 0, done.stderr
    assert "PASS" in done.stdout


def test_an_unknown_authority_is_refused_with_the_fix(check_over_tls):
    done = check_over_tls()
    assert done.returncode not in (0, 1)
    assert "certificate" in done.stderr
    assert "SSL_CERT_FILE" in done.stderr
    assert "Traceback" not in done.stderr
