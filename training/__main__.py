"""Train every model that the package ships, and write its weights into the package.

Usage: python -m training [openings] [extractor] [comparator] [changes] [needs] [places] [given_names]
"""

import argparse
from importlib import import_module

PARTS = ("openings", "extractor", "comparator", "changes", "needs", "places", "given_names")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; all by default")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"There is no part {min(unknown)!r}. Name {' or '.join(PARTS)}.")
    for part in parts:
        import_module(f"training.{part}").main()
