"""mlx-lm's server. Written from its source; it has not been run. Only --dialect selects it."""

from assay.client.dialects.base import Dialect, Fields


class MlxLm(Dialect):
    name = "mlx-lm"
    top_k_off = 0

    def default_model(self, entries: list[Fields], says: Fields) -> Fields | None:
        # It lists its whole model cache, and loads whichever is named. This name means the one it has.
        return {"id": "default_model"}
