"""See `python sample.py --help`."""

from updiff.commands.sample import main

if __name__ == "__main__":
    main()
