"""Describes a dataset's raw files, and finds them in `SUBPOOL_DATA`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...errors import InputError


@dataclass(frozen=True)
class RawFiles:
    """A dataset's files, and where they are published.

    Attributes:
        dataset: the dataset's name.
        directory: the files' directory, relative to `SUBPOOL_DATA`.
        checksums: each file's SHA-256 (None if unknown), in the order of the parser's arguments.
        urls: the base URL of the files or, if `zipped`, the URL of each mirror of the archive.
        zipped: the files are in one zip archive, at any depth.
        on_drive: the host is Google Drive.
        may_be_gzipped: a local file may have the suffix `.gz`.
        zip_per_file: each file is published as `{name}.zip`. A local file may be zipped too.
        url_per_file: `urls` has one base URL for each file.
    """

    dataset: str
    directory: str
    checksums: Mapping[str, str | None]
    urls: tuple[str, ...]
    zipped: bool = False
    on_drive: bool = False
    may_be_gzipped: bool = False
    zip_per_file: bool = False
    url_per_file: bool = False

    def find_local(self) -> list[Path] | None:
        """Return the paths in `SUBPOOL_DATA`, or None if it has none of the files."""
        directory = self._get_local_directory()
        if directory is None:
            return None
        suffixes = ("", ".gz" if self.may_be_gzipped else self._get_remote_suffix())
        paths = {}
        for name in self.checksums:
            candidates = (directory / (name + suffix) for suffix in suffixes)
            if path := next(filter(os.path.isfile, candidates), None):
                paths[name] = path
        missing = [name for name in self.checksums if name not in paths]
        if paths and missing:
            # Filling the gaps by download could mix two versions of a dataset.
            raise InputError(
                f"{self.dataset}: {directory} lacks {', '.join(missing)}: add what is missing from "
                f"{self._format_urls()}, or unset SUBPOOL_DATA to download the whole dataset"
            )
        return list(paths.values()) or None

    def get_remote_files(self) -> dict[str, str | None]:
        """Return `checksums`, keyed by the file names on the host."""
        return {name + self._get_remote_suffix(): sha for name, sha in self.checksums.items()}

    def get_url(self, name: str) -> str:
        """Return the URL of a key of `get_remote_files`."""
        host = list(self.get_remote_files()).index(name) if self.url_per_file else 0
        return f"{self.urls[host]}/{name}"

    def get_cache_key(self) -> str:
        """Return the cache key of a downloaded copy."""
        return f"{self.urls} {dict(self.checksums)}"

    def format_hint(self) -> str:
        """Return instructions for a manual download, for error messages."""
        location = self._get_local_directory() or f"DIR/{self.directory} and set SUBPOOL_DATA=DIR"
        return f"put {', '.join(self.get_remote_files())} from {self._format_urls()} in {location}"

    def _format_urls(self) -> str:
        return " and ".join(self.urls) if self.url_per_file else self.urls[0]

    def _get_remote_suffix(self) -> str:
        return ".zip" if self.zip_per_file else ""

    def _get_local_directory(self) -> Path | None:
        root = os.environ.get("SUBPOOL_DATA")
        return Path(root).expanduser() / self.directory if root else None
