"""seal.json: the digest of every file in a run or model folder. `signature` adds who made it."""

import hashlib
import os
from pathlib import Path

import msgspec
from msgspec import Struct

from assay.errors import InputError
from assay.evidence.run import pretty_json, write_json
from assay.evidence.signature import SIGNATURE, load_signer, signature_problem
from assay.records import FORMAT, printable
from assay.userfiles import file_sha256

SEAL = "seal.json"
_NOT_A_FILE = "not a regular file"


class Seal(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    signed: bool
    files: dict[str, str]  # SHA-256 by relative path
    own_sha256: str = ""  # of the fields above, which tells a damaged seal from a changed file

    def stamped(self) -> "Seal":
        fields = msgspec.json.encode([self.format, self.signed, self.files])
        return msgspec.structs.replace(self, own_sha256=hashlib.sha256(fields).hexdigest())


class Integrity(Struct, frozen=True, kw_only=True):
    files: int = 0
    changed: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    signed: bool = False
    origin_shown: bool = False  # the signature is valid under the given key
    signature_problem: str | None = None

    @property
    def problems(self) -> list[str]:
        kinds = {"changed": self.changed, "missing": self.missing, "added": self.added}
        named = [f"{kind}: {name}" for kind, names in kinds.items() for name in names]
        return named + ([self.signature_problem] if self.signature_problem else [])


def _digests(folder: Path) -> dict[str, str]:
    """Links to files are followed, as a hub's cache is made of them."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give a run or a model folder.")

    def refuse(error: OSError) -> None:
        raise error

    digests = {}
    for parent, folders, files in os.walk(folder, onerror=refuse):
        if Path(parent) == folder:
            folders[:] = [name for name in folders if name != ".git"]
            files = [name for name in files if name not in (SEAL, SIGNATURE, ".git")]
        for name in (*files, *(name for name in folders if Path(parent, name).is_symlink())):
            path = Path(parent, name)
            digests[printable(path.relative_to(folder).as_posix())] = (
                file_sha256(path) if path.is_file() else _NOT_A_FILE
            )
    return dict(sorted(digests.items()))


def seal_folder(folder: str | Path, private_key: str | Path | None = None) -> Seal:
    """Replaces any earlier seal. With a key, also writes an OpenSSF model signature, model.sig."""
    root = Path(folder).expanduser()
    sign = load_signer(Path(private_key).expanduser()) if private_key else None
    if sign is None and (root / SIGNATURE).exists():
        raise InputError(
            f"A new seal would void {root / SIGNATURE}. Sign again with --key, or remove that file."
        )
    files = _digests(root)
    if odd := [name for name, digest in files.items() if digest == _NOT_A_FILE]:
        raise InputError(
            f"{root / odd[0]} is a link to a folder, a broken link or a device. Replace it with a copy."
        )
    if not files:
        raise InputError(f"{root} is empty, so there is nothing to seal.")
    seal = Seal(signed=sign is not None, files=files).stamped()
    write_json(root / SEAL, seal)
    if sign:
        sign(root)
    return seal


def check_seal(folder: str | Path, public_key: str | Path | None = None) -> Integrity:
    root = Path(folder).expanduser()
    signed = (root / SIGNATURE).is_file()
    if not (root / SEAL).is_file() and not (signed and public_key):
        fix = "Give its signer's public key." if signed else f"Check the path, or run: assay seal {root}"
        raise InputError(f"{root} has no {SEAL}. {fix}")
    problem = signature_problem(root, Path(public_key).expanduser()) if public_key else None
    signature = {
        "signed": signed,
        "origin_shown": bool(public_key) and problem is None,
        "signature_problem": problem,
    }
    found = _compare(root) if (root / SEAL).is_file() else Integrity()  # Signed by another tool.
    return msgspec.structs.replace(found, **signature)


def _compare(root: Path) -> Integrity:
    stored = (root / SEAL).read_bytes()
    try:
        seal = msgspec.json.decode(stored, type=Seal)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return Integrity(changed=(SEAL,))
    if stored != pretty_json(seal.stamped()):
        return Integrity(changed=(SEAL,))
    if seal.format > FORMAT:
        raise InputError(
            f"{root / SEAL} has format {seal.format}; this Assay reads up to {FORMAT}. Upgrade Assay."
        )
    now = _digests(root)
    lost_signature = (SIGNATURE,) if seal.signed and not (root / SIGNATURE).is_file() else ()
    return Integrity(
        files=len(seal.files),
        changed=tuple(name for name, digest in seal.files.items() if now.get(name, digest) != digest),
        missing=tuple(name for name in seal.files if name not in now) + lost_signature,
        added=tuple(name for name in now if name not in seal.files),
    )
