"""Printed graphs of any size."""


def chain(nodes, size=8, name="x"):
    lines = ["class GraphModule(torch.nn.Module):", f'    def forward(self, {name}0: "f32[{size}]"):']
    lines += [
        f'        {name}{at}: "f32[{size}]" = torch.ops.aten.relu.default({name}{at - 1});  {name}{at - 1} = None'
        for at in range(1, nodes + 1)
    ]
    return "\n".join([*lines, f"        return ({name}{nodes},)", ""])
