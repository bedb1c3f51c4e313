"""Writes schemas.json and distributed.json from the installed torch: `python -m fxlens.ops.generate`.

Ops that only other versions have stay in the tables. Run it under the version that a checkout pins. With `--add`,
under a newer one, it changes no entry, and only adds that version's new distributed ops.

In schemas.json, an overload's entry is its results, then `!` and the arguments that it writes. A result is
`T` (a tensor), `L` (a list of tensors) or `-` (neither), with `=POSITION:NAME` if it shares that argument's
memory. A leading `~` marks a pointwise op. A keyword-only argument has no position.
"""

import argparse
import json
from contextlib import suppress
from importlib import import_module
from typing import Any

from fxlens.ops.table import PARAMETERS_PATH, TABLE_PATH

DISTRIBUTED = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "_dtensor", "symm_mem", "ao")
NAMESPACES = ("aten", "prims", "inductor", *DISTRIBUTED)


def register_ops() -> None:
    """Imports the modules that define ops of these namespaces."""
    for module in (
        "torch._dynamo.variables.streams",
        "torch._functorch._activation_offloading.offload_ops",
        "torch._inductor.inductor_prims",
        "torch.distributed._symmetric_memory",
        "torch.distributed.tensor",
    ):
        with suppress(ModuleNotFoundError):  # The tests also hold the tables against older versions.
            import_module(module)


def describe(overload: Any) -> str:
    import torch

    schema = overload._schema
    places = [f"{'' if arg.kwarg_only else at}:{arg.name}" for at, arg in enumerate(schema.arguments)]
    marked = [(place, arg.alias_info) for place, arg in zip(places, schema.arguments, strict=True) if arg.alias_info]

    def result(returned: Any) -> str:
        spelled = str(returned.type)
        kind = "-" if "Tensor" not in spelled else "L" if "List" in spelled else "T"
        if returned.alias_info is None or kind == "-":
            return kind
        # The mark of a list's items is not exposed; it is the one that the argument passes on with `a -> *`.
        sets = returned.alias_info.before_set
        shared = [place for place, info in marked if info.before_set & sets or not sets]
        return f"{kind}={shared[0]}" if shared else kind

    written = " ".join(place for place, info in marked if info.is_write)
    pointwise = "~" if torch.Tag.pointwise in overload.tags else ""
    return pointwise + " ".join(map(result, schema.returns)) + (f"!{written}" if written else "")


def build_table() -> dict[str, dict[str, str]]:
    import torch

    register_ops()
    table: dict[str, dict[str, str]] = {}
    for qualified in sorted(torch._C._dispatch_get_all_op_names()):
        namespace, _, name = qualified.partition("::")
        name, _, overload = name.partition(".")
        if namespace in NAMESPACES:
            found = getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
            table.setdefault(f"{namespace}.{name}", {})[overload or "default"] = describe(found)
    # Size queries are registered with TorchScript alone.
    for name in ("sym_size", "sym_stride", "sym_numel", "sym_storage_offset", "size", "stride", "numel", "dim"):
        table.setdefault(f"aten.{name}", {}).setdefault("default", "-")
    return table


def build_parameters() -> dict[str, list[str]]:
    import torch

    register_ops()
    return {
        schema.name.replace("::", "."): [arg.name for arg in schema.arguments]
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.partition("::")[0] in DISTRIBUTED
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--add", action="store_true", help="only add the distributed ops that the tables lack")
    only_adds = parser.parse_args().add
    for path, installed in ((TABLE_PATH, build_table()), (PARAMETERS_PATH, build_parameters())):
        table = json.loads(path.read_text())
        for op, entry in installed.items():
            if not only_adds or (op not in table and op.partition(".")[0] in DISTRIBUTED):
                table[op] = entry
        lines = [f"{json.dumps(op)}: {json.dumps(table[op])}" for op in sorted(table)]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
