"""One model for FX and scheduler graphs, broken ones included. `None` always means unknown."""

from fxlens.model.arguments import Arg, Call, Name, Ref, Seq, references
from fxlens.model.graph import Bundle, Edge, EdgeKind, Graph, Node, SourceLine, Value, ValueKind
from fxlens.model.notes import Note, NoteKind
from fxlens.model.runs import Run
from fxlens.model.sharding import Mesh
from fxlens.model.sizes import Dim

__all__ = [
    "Arg",
    "Bundle",
    "Call",
    "Dim",
    "Edge",
    "EdgeKind",
    "Graph",
    "Mesh",
    "Name",
    "Node",
    "Note",
    "NoteKind",
    "Ref",
    "Run",
    "Seq",
    "SourceLine",
    "Value",
    "ValueKind",
    "references",
]
