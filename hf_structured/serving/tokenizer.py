"""An export's `tokenizer.json`, behind as much of a Transformers tokenizer as the pipelines use."""

import threading
from pathlib import Path

from tokenizers import Encoding, Tokenizer

from ..formats.corpus import Record

TOKENIZER = "tokenizer.json"


class ExportedTokenizer:
    def __init__(self, folder: Path, record: Record) -> None:
        file = folder / TOKENIZER
        if not file.is_file():
            raise FileNotFoundError(f"The export {folder} has no {file.name}. Copy the whole folder.")
        try:
            self.backend = Tokenizer.from_file(str(file))
        except Exception as error:  # Tokenizers raises nothing narrower
            raise ValueError(f"{file} is no tokenizer: {error}") from None
        self.pad_token_id, self.unk_token_id = record["pad_token_id"], record["unk_token_id"]
        self._truncation_side = record["truncation_side"]
        self._lock = threading.Lock()  # a call's options are settings of the backend

    def __call__(
        self,
        text: str | list[str],
        add_special_tokens: bool = True,
        split_special_tokens: bool = False,
        max_length: int | None = None,
        verbose: bool = False,
    ) -> Record:
        with self._lock:
            self._set(split_special_tokens, max_length)
            texts = [text] if isinstance(text, str) else text
            ids = [self.backend.encode(one, add_special_tokens=add_special_tokens).ids for one in texts]
        return {"input_ids": ids[0] if isinstance(text, str) else ids}

    def encoding(self, text: str, pair: str | None, max_length: int | None) -> Encoding:
        with self._lock:
            self._set(False, max_length)
            return self.backend.encode(text, pair)

    def _set(self, split_special_tokens: bool, max_length: int | None) -> None:
        self.backend.encode_special_tokens = split_special_tokens
        if max_length is None:
            self.backend.no_truncation()
        else:
            self.backend.enable_truncation(max_length, direction=self._truncation_side)

    def save_pretrained(self, save_directory: str | Path) -> None:
        with self._lock:
            self.backend.no_truncation()
            self.backend.save(str(Path(save_directory) / TOKENIZER), pretty=False)

    def convert_ids_to_tokens(self, ids: list[int]) -> list[str | None]:
        return [self.backend.id_to_token(index) for index in ids]
