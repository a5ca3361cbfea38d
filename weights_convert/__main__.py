"""See `python -m weights_convert --help`."""

from updiff.commands.convert import main

if __name__ == "__main__":
    main()
