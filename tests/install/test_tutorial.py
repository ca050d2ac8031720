import pytest

from tests.docs.pages import follow

pytestmark = pytest.mark.install


def test_the_tutorial_needs_only_the_scripted_extra(from_git):
    printed = follow("docs/tutorial.md", from_git.folder, from_git.bin, from_git.env)
    assert "The fault is there" in printed
