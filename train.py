"""See `python train.py --help`."""

from updiff.commands.train import main

if __name__ == "__main__":
    main()
