"""python -m sre"""

from sre.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
