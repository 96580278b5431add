"""One night, from its snapshot to its verdict. `run.py` reads top to bottom."""
