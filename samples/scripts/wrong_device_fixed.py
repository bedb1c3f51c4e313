"""The program of wrong_device.py. The fix is in its settings, which the declaration holds."""

from samples.scripts.wrong_device import main

if __name__ == "__main__":
    main()
