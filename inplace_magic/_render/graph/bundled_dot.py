"""Run as a script, this is `dot -Tjson0` from the Graphviz inside the pygraphviz wheel."""

import sys

import pygraphviz

if __name__ == "__main__":
    graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
    sys.stdout.buffer.write(graph.draw(format="json0", prog="dot"))
