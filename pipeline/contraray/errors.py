"""The failures that users can act on. The command line shows them without a traceback."""

import contextlib
import difflib
import errno
import os
import re
from collections.abc import Collection, Iterable, Iterator

_CREDENTIALS = re.compile(
    r"""
    (?<=://) [^\s/?\#:@]{0,256} : (?!\d+/) [^\s@]{0,4096} (?:@[^\s/@]*)* (?=@)  # user:pass/word@
    | (?<=://) (?<!abfs://) (?<!abfss://) [^\s/?\#]+ (?=@)  # A token; in Azure, a container.
    | (?P<name> [?&] [\w.-]{0,40}?
       (?:sig|signature|token|key|secret|password|pwd|credential|auth) =) [^\s&\#'"]+
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full")


class InputError(ValueError):
    """Bad data or settings. The message names the file or setting, and the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(without_credentials(message).rstrip())


class BadRecord(InputError):
    """One record can't be used. `prepare` sets it aside and goes on."""


class UnknownModelError(InputError):
    """The registry has no model of that name."""


class DivergedError(RuntimeError):
    """The loss or its gradient stopped being finite."""


class WorkersLostError(RuntimeError):
    """A worker or its node went away, through no fault of the code or the settings."""


class WorkerError(RuntimeError):
    """A worker's code raised. The message is its traceback."""


class UnpublishedError(RuntimeError):
    """Training finished, and MLflow could not take the result."""


class DiskFullError(OSError):
    """A write found no room. What was saved before it is whole."""


def without_credentials(text: str) -> str:
    """With `***` for the user, password and signature of each URI in it."""
    return _CREDENTIALS.sub(r"\g<name>***", text) if "://" in text or "?" in text else text


def hide_credentials(error: BaseException) -> None:
    """In a library's error and in those that led to it, all of which a traceback shows."""
    for each in _chain(error):
        texts = list(map(str, each.args))
        if any(without_credentials(text) != text for text in texts):
            each.args = tuple(map(without_credentials, texts))


@contextlib.contextmanager
def needing_room(purpose: str) -> Iterator[None]:
    """Each library reports a full disk with an error of its own kind, but in the same words."""
    try:
        yield
    except Exception as error:
        for each in _chain(error):
            if isinstance(each, DiskFullError):  # It knows better where.
                raise DiskFullError(*each.args) from each.__cause__
        if any(words in str(each) for each in _chain(error) for words in _NO_ROOM):
            raise DiskFullError(
                f"A disk is full: there is no room {purpose}.\n"
                "Make some, as with `contraray cache clear`, and run the same command to go on."
            ) from error
        raise


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    for each in chain:
        chain += [e for e in (each.__cause__, each.__context__) if e and e not in chain]
    return chain


def suggestion(name: str, valid: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence that offers the valid name nearest to `name`, if any is like it."""
    nearest = difflib.get_close_matches(name, list(valid), n=1, cutoff=likeness)
    return f'Did you mean "{nearest[0]}"?' if nearest else ""


def one_of(name: str, valid: Collection[str]) -> str:
    """For a few valid names: the nearest, or else all of them."""
    return suggestion(name, valid) or f"There are: {', '.join(valid) or 'none'}."
