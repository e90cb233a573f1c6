"""Keeping two processes out of one folder."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from sb3_nature.errors import UserError


@contextmanager
def holding(path: Path, wait_seconds: float, if_taken: str) -> Iterator[None]:
    """Hold a lock, which the system lets go of if this process dies.

    :param if_taken: the message of the `UserError`, if another process keeps it for that long
    """
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=wait_seconds)
    except filelock.Timeout as error:
        raise UserError(if_taken) from error
    except (NotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        print(f"{path.parent} is on a disk with no file locks, so take care that only one process works there.")
    try:
        yield
    finally:
        lock.release()
