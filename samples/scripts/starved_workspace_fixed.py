"""The program of starved_workspace.py. The fix is in its settings, which the declaration holds."""

from samples.scripts.starved_workspace import main

if __name__ == "__main__":
    main()
