"""Embed texts in this process with fastembed, on a model from Hugging Face or a folder."""

from __future__ import annotations

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from dagy.forks import ForkSafeLock
from dagy.nodes import PermanentError

_loading = ForkSafeLock()


class LocalModel:
    """Building one may download the model: do that off the event loop."""

    def __init__(self, name: str, folder: Path | None, pooling: str) -> None:
        with _loading:
            self._model = _load(name, folder, pooling)
        self._tokenizer = self._model.model.tokenizer
        self.max_tokens: int = (self._tokenizer.truncation or {}).get("max_length", 0)

    def first_too_long(self, texts: list[str]) -> int | None:
        """The position of a text whose end fastembed would drop without a word."""
        return next((n for n, text in enumerate(texts) if self._tokenizer.encode(text).overflowing), None)

    def embed(self, texts: list[str]) -> list[list[float]]:
        return [vector.tolist() for vector in self._model.embed(texts)]


@lru_cache(maxsize=4)
def _load(name: str, folder: Path | None, pooling: str) -> Any:
    # Both libraries report usage to their makers unless told not to before they are imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub.constants import HF_HOME

    known = {model["model"].lower() for model in TextEmbedding.list_supported_models()}
    registered = name if name.lower() in known else f"{name}:{pooling}"
    if registered.lower() not in known:
        # fastembed only reports `dim` back. The vectors' real size is the model's.
        TextEmbedding.add_custom_model(
            registered, PoolingType[pooling.upper()], True, ModelSource(hf=name), dim=0
        )
    # fastembed's own default is the temporary folder, which would mean a download after every restart.
    cache = os.environ.get("FASTEMBED_CACHE_PATH") or os.path.join(HF_HOME, "fastembed")
    try:
        return TextEmbedding(registered, cache, specific_model_path=folder and str(folder))
    except Exception as error:  # fastembed, the hub client and onnxruntime share no base class
        raise PermanentError(
            f"The embedding model '{name}' could not be loaded: {error} Name a model that fastembed lists, "
            "or a Hugging Face repository or a folder that has onnx/model.onnx. A first use downloads it."
        ) from None
