"""A pickled GraphModule. `pickle` keeps its generated code; GraphPickler keeps its nodes."""

import re

from fxlens.model import Graph
from fxlens.readers.fx_text.scanning import Scan
from fxlens.readers.pickles.graph_pickler import PickledNodes
from fxlens.readers.pickles.modules import GRAPH_MODULE, attach, module_state
from fxlens.readers.pickles.records import Budget, Record, Refused, fields, text

_IMPORT = re.compile(r"^from ([\w.]++) import (\w++) as (\w++)$", re.MULTILINE)


class GraphModules:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._seen: set[int] = set()

    def read(self, module: Record, name: str, depth: int = 0) -> Graph:
        self._budget.spend(depth=depth)
        if module.maker == GRAPH_MODULE:
            graph = self._from_code(module, name)
        else:
            graph = PickledNodes(self._budget).graph(fields(fields(module.args[0]).get("graph")).get("nodes"), name)
        graph.name = name
        attach(graph, module, self._budget, lambda body, target: self._subgraph(body, target, depth + 1))
        return graph

    def _subgraph(self, module: Record, name: str, depth: int) -> Graph:
        graph = self.read(module, name, depth)
        graph.stage = graph.phase = None
        return graph

    def _from_code(self, module: Record, name: str) -> Graph:
        state = module_state(module)
        code = text(state.get("_code")) or text(state.get("code")) or ""
        imports = (text(module.args[1]) if len(module.args) > 1 else None) or ""
        for part in (code, imports):
            self._budget.spend(len(part) // 16 + 20 if id(part) in self._seen else 0)
            self._seen.add(id(part))
        functions = {alias: f"{owner}.{function}" for owner, function, alias in _IMPORT.findall(imports)}
        graphs = Scan(code, name, functions, is_generated=True).graphs
        if not graphs:
            raise Refused("the GraphModule in this pickle has no complete code. Call gm.recompile() before saving it.")
        return graphs[0]
