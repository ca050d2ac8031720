"""What generated traffic may hold besides text: pictures, and the choice of an adapter."""

from collections.abc import Sequence

from msgspec import Struct

from assay.records import Server
from assay.settings import Settings


class Media(Struct, frozen=True):
    adapters: tuple[str, ...] = ()
    pictures: bool = False


NO_MEDIA = Media()


def takes_images(server: Server, settings: Settings) -> bool:
    """By its own word, or the user's."""
    return server.takes_images or bool(settings.options.get("images"))


def media_of(servers: Sequence[Server], settings: Settings) -> Media:
    """What all of them have, so that each gets the same requests. Skipping a probe leaves its kind out."""
    shared = tuple(name for name in servers[0].adapters if all(name in one.adapters for one in servers))
    pictures = all(takes_images(server, settings) for server in servers)
    return Media(() if "adapters" in settings.skip else shared, pictures and "images" not in settings.skip)
