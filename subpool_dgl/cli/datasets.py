"""`subpool datasets`"""

lazy from ..data.datasets import is_present
lazy from ..data.datasets.listing import SIZES_BY_CREDIT

ROW = "{:<25} {:>8} {:>10} {:>9} {:>8}  {}"


def datasets() -> None:
    """List the named datasets, and say which of them load with no download."""
    print(ROW.format("name", "nodes", "edges", "features", "classes", "present"))
    for credit, sizes in SIZES_BY_CREDIT.items():
        print(f"\n{credit}")
        for name, size in sizes.items():
            cells = ("" if count is None else f"{count:,}" for count in size)
            print(ROW.format(f"  {name}", *cells, "yes" if is_present(name) else "no"))
    print(
        "\nelliptic-0 to elliptic-48 are single snapshots, and elliptic-A-B joins A to B.\n"
        "A dataset that is not present is downloaded on first use, or put it in SUBPOOL_DATA.\n"
        "Arxiv and ogbn-* also need the package ogb."
    )
