"""`python -m symode`."""

from symode.cli import main

if __name__ == "__main__":
    main()
