"""`python -m patta` is the `patta` command."""

from .cli.app import main

if __name__ == "__main__":
    main()
