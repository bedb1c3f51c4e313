"""The program of stale_host_read.py, with its stream synchronised before the host reads."""

from samples.scripts.stale_host_read import main

if __name__ == "__main__":
    main(sync=True)
