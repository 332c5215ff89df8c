"""``python -m xvarscale``."""

from xvarscale.cli import main

if __name__ == "__main__":
    main()
