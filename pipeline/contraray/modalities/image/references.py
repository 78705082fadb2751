"""Images that are given by path or URI."""

import http.client
import urllib.request

from contraray.errors import BadRecord
from contraray.reading import limits
from contraray.reading.files import opened
from contraray.storage import Location

_WEB_TIMEOUT_SECONDS = 30


def is_web(reference: str) -> bool:
    return reference.lower().startswith(("http://", "https://"))


def fetch(reference: str) -> bytes:
    if not is_web(reference):
        return read(Location.of(reference))
    if "@" in reference.split("/")[2].partition("?")[0]:  # urllib would quote it as a port.
        raise BadRecord("a URL's user and password are not supported; sign it instead")
    try:
        with urllib.request.urlopen(reference, timeout=_WEB_TIMEOUT_SECONDS) as response:
            check_size(response.length or 0)
            content = response.read(response.length or limits.LARGEST_IMAGE_FILE + 1)
    except BadRecord:
        raise
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise BadRecord(f"it can't be downloaded: {error}") from error
    check_size(len(content))
    return content


def read(file: Location) -> bytes:
    """A missing file is a bad record. Other failures may pass, so they stop the job instead of
    leaving a hole in the cache."""
    if not (info := file.info()).is_file:
        raise BadRecord(f"there is no file {file}")
    check_size(info.size)
    with opened(file) as stream:
        return stream.read(info.size)


def check_size(size: int) -> None:
    if size > limits.LARGEST_IMAGE_FILE:
        raise BadRecord(f"it has over {limits.LARGEST_IMAGE_FILE:,} bytes")
