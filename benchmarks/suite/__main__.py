import sys
from pathlib import Path

if __name__ == "__main__":
    # Import the suite as a package. With its own folder on the path, its modules would hide others.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from suite.cli import main

    main()
