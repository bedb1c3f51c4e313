"""A child process that lays out one DOT graph for each line that it reads. Graphviz can hang or abort."""

import json
import sys

import pygraphviz


def main() -> None:
    for line in sys.stdin:
        drawn = pygraphviz.AGraph(string=line).draw(format="json0", prog="dot")
        print(json.dumps(json.loads(drawn)), flush=True)


if __name__ == "__main__":
    main()
