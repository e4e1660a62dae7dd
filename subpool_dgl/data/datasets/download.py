"""Downloads a dataset's files into the cache directory, and verifies their checksums."""

import hashlib
import os
import shutil
import tempfile
import textwrap
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

lazy import gdown
lazy import pooch

from ...errors import InputError
from .cache import get_cache_directory, hash_files
from .raw_files import RawFiles

# The connect and read timeout.
TIMEOUT_SECONDS = 60


@contextmanager
def download_files(files: RawFiles) -> Iterator[list[Path]]:
    """Yield the paths of the downloaded files, which are valid until the block exits."""
    downloads = _get_download_root()
    fetch = _fetch_archive if files.zipped else _fetch_files
    with ExitStack() as stack:
        try:
            downloads.mkdir(parents=True, exist_ok=True)
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=downloads)))
        except OSError as error:
            raise InputError(
                f"cannot download {files.dataset} into {downloads} ({error.strerror}): "
                f"set SUBPOOL_CACHE to a writable folder, or {files.format_hint()}"
            ) from error
        try:
            paths = fetch(files, scratch)
        except Exception as error:  # requests, pooch, gdown and zipfile share no narrower class.
            cause = textwrap.shorten(f"{type(error).__name__}: {error}", 160, placeholder=" ...")
            raise InputError(
                f"cannot download {files.dataset} ({cause}): {files.format_hint()}"
            ) from error
        try:
            yield paths
        except InputError as error:
            # The scratch directory is deleted before the message is read, so name the URL.
            problem = str(error).replace(str(scratch), files.urls[0])
            raise InputError(f"{problem}: try again, or {files.format_hint()}") from error


def is_downloaded(files: RawFiles) -> bool:
    """Return whether all the files were downloaded earlier. Their contents are not verified."""
    if not files.zipped:
        directory = _get_download_root() / files.directory
        return all(os.path.isfile(directory / name) for name in files.get_remote_files())
    for path in map(_get_archive_path, files.urls):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as zip_file:
            if all(_find_members(zip_file, name) for name in files.checksums):
                return True
    return False


def open_member(zip_file: zipfile.ZipFile, name: str) -> IO[bytes]:
    """Open the file `name` in the archive, at any directory depth."""
    if not (members := _find_members(zip_file, name)):
        raise ValueError(f"the archive has no {name}")
    return zip_file.open(members[0])


def _get_download_root() -> Path:
    return get_cache_directory() / "downloads"


def _get_archive_path(url: str) -> Path:
    return _get_download_root() / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.zip"


def _find_members(zip_file: zipfile.ZipFile, name: str) -> list[str]:
    return [member for member in zip_file.namelist() if PurePosixPath(member).match(name)]


def _fetch_files(files: RawFiles, scratch: Path) -> list[Path]:
    paths = []
    for name, checksum in files.get_remote_files().items():
        # A file without a checksum is not cached, because corruption would be undetectable.
        paths.append((_get_download_root() / files.directory if checksum else scratch) / name)
        _retrieve_url(files.get_url(name), paths[-1], checksum, files.on_drive)
    return paths


def _fetch_archive(files: RawFiles, scratch: Path) -> list[Path]:
    archives = {url: _get_archive_path(url) for url in files.urls}
    # Try cached archives first. A corrupt one is deleted, so its second attempt downloads it.
    for url in [*(url for url in files.urls if archives[url].exists()), *files.urls]:
        try:
            _retrieve_url(url, archives[url], None, files.on_drive)
            if not zipfile.is_zipfile(archives[url]):
                raise ValueError(f"{url} is not a zip archive")
            return _extract_files(archives[url], files, scratch)
        except Exception as error:
            archives[url].unlink(missing_ok=True)
            failure = error
    raise failure


def _extract_files(archive: Path, files: RawFiles, scratch: Path) -> list[Path]:
    with zipfile.ZipFile(archive) as zip_file:
        for name, checksum in files.checksums.items():
            path = scratch / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with open_member(zip_file, name) as member, path.open("wb") as copy:
                shutil.copyfileobj(member, copy)
            if checksum and hash_files([path]) != checksum:
                raise ValueError(f"the SHA256 hash of {name} does not match the known one")
    return [scratch / name for name in files.checksums]


def _retrieve_url(url: str, path: Path, checksum: str | None, on_drive: bool) -> None:
    """Download to `path` atomically, unless it already exists and matches `checksum`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    http_downloader = pooch.HTTPDownloader(True, chunk_size=1 << 16, timeout=TIMEOUT_SECONDS)
    downloader = _download_from_drive if on_drive else http_downloader
    pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader)


def _download_from_drive(url: str, output_file: str, _pooch: object) -> None:
    with open(output_file, "wb") as output:
        gdown.download(url, output, use_cookies=False, timeout=TIMEOUT_SECONDS)
