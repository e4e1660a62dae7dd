"""Size limits for input tables."""

from ....errors import InputError

# The kernels hold node ids in 32 bits.
MAX_ROWS = 2**31 - 1
MAX_COLUMNS = 100_000
MAX_CLASS_NAMES = 10_000
MAX_FILE_BYTES = 64 * 2**30


def check_limit(where: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(f"{where}: {count:,} {unit}, and the limit is {limit:,}")
