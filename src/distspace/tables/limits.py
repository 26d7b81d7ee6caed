"""What the estimators refuse, before they allocate anything for it."""

MAX_COLUMNS = 10_000
MAX_CLASSES = 1_000  # and outputs of a regression
MAX_SPARSE_CELLS = 500_000_000  # rows × columns: sparse input is made dense for fitting


def check_size(name: str, count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(f"there are {count:,} {name}; the limit is {limit:,}")
