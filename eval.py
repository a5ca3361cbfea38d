"""See `python eval.py --help`."""

from updiff.commands.evaluate import main

if __name__ == "__main__":
    main()
