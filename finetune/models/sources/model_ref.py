"""Where a model comes from, and what can be read there without its weights."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from finetune.models.scratch.registry import register
from finetune.models.sources.hub import cache_if_unreachable
from kg.common import files
from kg.common.errors import InputError, first_line

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "chat_template.json")
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json"),
    *("added_tokens.json", "vocab.json", "merges.txt", "chat_template.jinja"),
)
MODEL_FILES = (
    *("config.json", "generation_config.json", "model.safetensors*", "model-*-of-*.safetensors"),
    *("adapter_config.json", "adapter_model.safetensors", "recurrent.py"),
    *TOKENIZER_FILES,
    *PROCESSOR_FILES,
)
"""What `transformers` and peft may save, or would load in place of what they saved."""
EXPOSURES, EXPOSURE_COLUMNS = "exposures.tsv", ("subject", "relation", "object", "exposures")
_WEIGHTS = ("model.safetensors.index.json", "model.safetensors")
_NOT_FOUND = (
    "it is not a folder, and the Hugging Face hub did not give it; check the name and the "
    "network, and run `hf auth login` for a gated model"
)


@dataclass(frozen=True)
class ModelRef:
    """A folder, or a name on the Hugging Face hub."""

    name: str
    revision: str | None = None
    trust_remote_code: bool = False

    @classmethod
    def given(cls, name: Any, revision: str | None, trust_remote_code: bool) -> "ModelRef":
        if not isinstance(name, str | PathLike):
            raise InputError(
                f"model must be a name or a folder here, not a {type(name).__name__}; "
                "save it with save_pretrained"
            )
        return cls(fspath(name), revision, trust_remote_code)

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_dir()

    @property
    def location(self) -> str:
        """A name that means the same model from any working folder."""
        return str(Path(self.name).resolve()) if self.is_folder else self.name

    @property
    def options(self) -> dict[str, Any]:
        return {"revision": self.revision, "trust_remote_code": self.trust_remote_code}

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn whatever the libraries raise for a model that cannot load into one line."""
        try:
            with nullcontext() if self.is_folder else cache_if_unreachable(self.name):
                yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            lines = [line.strip() for line in str(error).splitlines() if line.strip()]
            # A line that ends in a colon only announces the cause.
            cause = lines[1][:300] if lines[1:] and lines[0].endswith(":") else first_line(error)
            if "trust_remote_code" in str(error):
                cause = "it needs its own code to run; pass --trust-remote-code if you trust it"
            elif "safetensors" in cause and isinstance(error, OSError):
                cause = "it has no safetensors weights, and pickled weights are never loaded"
            elif not self.is_folder and isinstance(error, OSError):
                cause = f"{_NOT_FOUND} ({cause})"
            raise InputError(f"model {self.name!r} cannot be loaded: {cause}") from error

    def find(self, name: str) -> Path | None:
        """One of the model's files, fetched if need be."""
        if self.is_folder:
            return path if (path := Path(self.name, name)).is_file() else None
        from transformers.utils import cached_file

        with self.explained():
            # Offline, a file that is not in the cache counts as absent.
            found = cached_file(
                self.name,
                name,
                revision=self.revision,
                _raise_exceptions_for_missing_entries=False,
                _raise_exceptions_for_connection_errors=False,
            )
        return Path(found) if found else None

    def resolve(self) -> str:
        """Check that the model exists. Returns its hub commit, or a hash of a folder's weights."""
        folder = Path(self.name)
        if (folder / "started.json").exists() and not (folder / "finetune.json").exists():
            raise InputError(f"{folder}: training has not finished; repeat its command to resume")
        marker = self.find("config.json") or self.find("adapter_config.json")
        if marker is None and self.revision and not self.is_folder:
            ModelRef(self.name).resolve()
            raise InputError(
                f"--revision {self.revision}: {self.name} has no such branch, tag or commit"
            )
        if marker is None:
            cause = "it has no config.json" if self.is_folder else _NOT_FOUND
            raise InputError(f"model {self.name!r} cannot be loaded: {cause}")
        if not self.is_folder:
            return marker.parent.name
        # Samples are enough to tell one training run's weights from another's.
        digest = hashlib.sha256(marker.read_bytes())
        for path in sorted(folder.glob("*.safetensors")):
            with path.open("rb") as file:
                size = path.stat().st_size
                for offset in range(0, size, max(size // 256, 4096)):
                    file.seek(offset)
                    digest.update(file.read(4096))
        return digest.hexdigest()[:16]

    def base(self) -> "ModelRef | None":
        """The model under this one, if this one is a peft adapter."""
        if not self.find("adapter_config.json"):
            return None
        if self.find("config.json") and any(map(self.find, _WEIGHTS)):
            raise InputError(
                f"model {self.name!r} holds both an adapter and a whole model, which may have that "
                "adapter merged in already; give a folder with only one of them"
            )
        from peft import PeftConfig

        with self.explained():
            adapter = PeftConfig.from_pretrained(self.name, revision=self.revision)
        if adapter.is_prompt_learning:
            raise InputError(
                f"model {self.name!r} is a {adapter.peft_type.value.lower().replace('_', '-')} "
                "adapter; those that learn a prompt are not supported, only those that merge "
                "into their base, as LoRA does"
            )
        if not adapter.base_model_name_or_path:
            raise InputError(f"model {self.name!r}: its adapter_config.json names no base model")
        base = ModelRef(adapter.base_model_name_or_path, adapter.revision, self.trust_remote_code)
        self._check_base(base)
        return base

    def _check_base(self, base: "ModelRef") -> None:
        """On other weights than it was trained on, an adapter gives nonsense and no error."""
        if base.is_folder and self.is_folder and base.location == self.location:
            raise InputError(f"model {self.name!r}: its adapter_config.json names itself as base")
        if Path(base.name).is_absolute() and not base.is_folder:
            raise InputError(
                f"model {self.name!r} is an adapter, and its base {base.name} is gone; if that has "
                "moved, give its new place in adapter_config.json"
            )
        record = self.training_record()
        was_folder = Path(record.get("model", "")).is_absolute()
        if was_folder and base.is_folder and base.resolve() != record["revision"]:
            raise InputError(
                f"model {self.name!r} is an adapter, and its base {base.name} has changed since "
                "it was trained; restore that folder, or train the adapter again"
            )

    def config(self) -> Any:
        from transformers import AutoConfig

        register()
        if base := self.base():
            return base.config()
        with self.explained():
            return AutoConfig.from_pretrained(self.name, **self.options)

    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        register()
        if not self.find("tokenizer_config.json") and (base := self.base()):
            return base.tokenizer()
        with self.explained():
            return AutoTokenizer.from_pretrained(self.name, **self.options)

    def training_record(self) -> dict[str, Any]:
        """What `finetune` or `scratch` stored with the model: nothing, if it is from elsewhere."""
        path = self.find("finetune.json") or (self.is_folder and self.find("scratch.json"))
        return files.read_json(path) if path else {}

    def exposures(self) -> dict[tuple[str, ...], str] | None:
        """How often its last training met each fact, if that was counted."""
        if EXPOSURES not in self.training_record().get("files", ()):
            return None
        path = self.find(EXPOSURES) or Path(self.name, EXPOSURES)
        return {tuple(row[:3]): row[3] for _, row in files.read_table(path, EXPOSURE_COLUMNS)}
