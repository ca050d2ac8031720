"""Lets SGLang start on a CPU without its compiled kernels. Put this folder on the server's PYTHONPATH.

The absent packages import as hollow modules. Only the hash behind seeded sampling is computed. Any other
kernel raises when it is called, so no reply can come from a kernel that did nothing.
"""

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

KERNELS, VISION = "sgl_kernel", "torchvision"
VISION_VERSION = "0.29.0"  # transformers compares it


def placeholder(path):
    """A class, since SGLang also subclasses what it imports, and names it in annotations."""
    return Absent(path, (), {})


def member(path, name):
    if name.startswith("__"):
        raise AttributeError(name)
    return placeholder(f"{path}.{name}")


class Absent(type):
    def __getattr__(cls, name):
        return member(cls.__name__, name)

    def __call__(cls, *arguments, **keywords):
        # Image transforms are built at import, and never applied to text.
        if not cls.__name__.startswith(VISION):
            raise NotImplementedError(f"{cls.__name__} is not installed, and has no stand-in")


def mixed(words):
    """SplitMix64's finaliser."""
    words = (words ^ (words >> 30)) * 0xBF58476D1CE4E5B9
    words = (words ^ (words >> 27)) * 0x94D049BB133111EB
    return words ^ (words >> 31)


def sampling_noise(seeds, positions, columns):
    """32 even bits for each request and token. The real kernel's differ, so a seed gives other text there."""
    import torch

    seeds, positions, columns = (one.numpy().astype("uint64") for one in (seeds, positions, columns))
    rows = mixed(mixed(seeds + 1) + positions)
    return torch.from_numpy((mixed(rows[:, None] + mixed(columns + 1)) >> 32).astype("uint32"))


class HollowPackages(MetaPathFinder, Loader):
    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self, is_package=True) if name.split(".")[0] in (KERNELS, VISION) else None

    def exec_module(self, module):
        module.__getattr__ = lambda name: member(module.__name__, name)
        if module.__name__ == VISION:
            module.__version__ = VISION_VERSION
        if module.__name__ == KERNELS:
            import torch

            torch.ops.sgl_kernel.murmur_hash32_cpu = SimpleNamespace(default=sampling_noise)


sys.meta_path.append(HollowPackages())
