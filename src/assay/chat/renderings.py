"""The prompts that a reference template gives for one chat, and how a server's differs from them."""

from msgspec import Struct

from assay.chat.audit.difference import differing_parts, shared_prefix
from assay.records import excerpt


class Rendering(Struct, frozen=True):
    text: str
    ids: list[int] | None


class Expected(Struct, frozen=True):
    """Stored with the run, so that judging needs no files."""

    renderings: list[Rendering]  # any one is right, and the first is the plainest; none if it is rejected
    bos: str
    words: list[str]  # the strings in the template's source

    def mismatch(self, text: str | None, ids: list[int] | None, count: int | None) -> str | None:
        """None if what a server shows of its prompt fits one of the renderings."""
        problems = [self._differs(wanted, text, ids, count) for wanted in self.renderings]
        return problems[0] if all(problems) else None

    def _differs(
        self, wanted: Rendering, text: str | None, ids: list[int] | None, count: int | None
    ) -> str | None:
        # llama.cpp shows the text without the BOS that it adds when it tokenises; the count then tells.
        if text and wanted.text not in (text, self.bos + text):
            theirs, ours = differing_parts([text, wanted.text], context=12)
            return f"the server has {excerpt(theirs, 60)} where the reference has {excerpt(ours, 60)}"
        if wanted.ids and ids and ids != wanted.ids:
            at = shared_prefix(ids, wanted.ids)
            window = slice(at, at + 4)
            return f"from token {at} the server has {ids[window]}, the reference {wanted.ids[window]}"
        if wanted.ids and count and count != len(wanted.ids):
            return f"the server counts {count} prompt tokens, the reference {len(wanted.ids)}"
        return None
