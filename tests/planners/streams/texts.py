"""Small graphs in the form of `print_readable`, for spellings that need a GPU to be traced."""

import re

TYPES = {
    "gpu": "f32[8, 8][8, 1]cuda:0",
    "peer": "f32[8, 8][8, 1]cuda:1",
    "cpu": "f32[8, 8][8, 1]cpu",
    "half": "f32[4, 8][8, 1]cuda:0",
    "mask": "b8[8, 8][8, 1]cuda:0",
    "ints": "i64[8][1]cuda:0",
    "cpu_ints": "i64[8][1]cpu",
    "scalar": "f32[][]cuda:0",
    "cpu_scalar": "f32[][]cpu",
}
TO_HOST = "h:cpu = gpu.to('cpu', non_blocking = True)"
READ = "read:cpu = h.sin()"
RANK_1 = 'rank = 1\n[ranks.1]\nowns = "cuda:1"\ncurrent = "cuda:0"\n[ops."k.scale"]\nuses_current_device = true\n'


def text_of(*lines):
    """There is one input for each type. `name:type = call` is a node, and a number switches to that stream."""
    inputs = ", ".join(f'{name}: "{kind}"' for name, kind in TYPES.items())
    body = []
    for line in lines:
        if isinstance(line, int):
            body.append(f"# Annotation: {{'stream': {line}}} File: model.py:{len(body) + 1} in forward, code: step()")
        else:
            line = re.sub(r"^(\w+):(\w+)", lambda found: f'{found[1]}: "{TYPES[found[2]]}"', line)
            body.append(re.sub(r"\b(aten|prims|streams|_c10d_functional|k)\.", r"torch.ops.\1.", line))
    indented = "".join(f"        {line}\n" for line in [*body, "return ()"])
    return f"class GraphModule(torch.nn.Module):\n    def forward(self, {inputs}):\n{indented}"
