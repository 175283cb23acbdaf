"""Real models from Hugging Face, kept in its usual cache."""

from pathlib import Path

import httpx
import huggingface_hub
from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled

from support.skips import Cause, skip

SIDE_FILES = ["*config.json", "tokenizer.json", "special_tokens_map.json", "chat_template.jinja"]
WEIGHT_FILES = ["model*.safetensors", "model.safetensors.index.json"]
UNREACHABLE = (httpx.ConnectError, httpx.ConnectTimeout, OfflineModeIsEnabled)


def model_folder(name, weights: bool, **options) -> Path:
    """Skips the test only if no connection can be made. Any answer from the Hub but the model is a failure."""
    patterns = SIDE_FILES + (WEIGHT_FILES if weights else [])
    try:
        folder = huggingface_hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"], **options)
    except LocalEntryNotFoundError as error:  # which the client raises for a server's error too
        if isinstance(error.__cause__, UNREACHABLE):
            skip(Cause.NO_HUB)
        raise
    assert not weights or any(Path(folder).glob("*.safetensors")), f"{folder} has no weights"
    return Path(folder)
