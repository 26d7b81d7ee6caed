"""`python -m distspace`."""

from distspace.cli import main

if __name__ == "__main__":
    main()
