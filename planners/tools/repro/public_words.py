"""The text that says nothing about a user's model, because PyTorch itself wrote it."""

import re

from fxlens.model.graph import STAGES
from fxlens.model.sizes import ITEM_BYTES
from fxlens.ops.spellings import of_attribute, of_method

_NAMESPACES = (
    "aten|prims|_c10d_functional|_c10d_functional_autograd|c10d|_dtensor|streams|inductor|higher_order|mkldnn|mkl"
)
_MODULES = "operator|_operator|math|builtins|extern_kernels|torch"
_TARGET = re.compile(
    rf"(?:torch\.ops\.)?(?:{_NAMESPACES})(?:\.\w+){{1,2}}|(?!torch\.(?:ops|classes)\.)(?:{_MODULES})(?:\.\w+)+"
)
_GENERATED_NAME = re.compile(r"op\d+(?:_op\d+)*|buf\d+|arg\d+_\d+|(?:primals|tangents)_\d+|output")
_PLACEMENT = r"R|S\(-?\d+\)(?:\[\d+\])?|_S\(\d+, ?\d+\)|_NormP\([\d.]+\)|P(?:\((?:sum|avg|max|min|product)\))?"
_MASK = r"MaskP\(sum, (?:None|torch\.Size\(\[[\d, ]*\]\)), \d+\)"
_DEVICE = r"(?:cpu|cuda|meta|xpu|mps|mtia|hpu|xla)(?::\d+)?"
_TYPE = rf"(?:{'|'.join(ITEM_BYTES)})(?:\[[\d, ]*\])?"
_WORD = re.compile(rf"{_PLACEMENT}|{_MASK}|{_DEVICE}|{_TYPE}|[\d/_]*")
_TEXT = """
    fx scheduler forward backward joint inference parameter buffer constant argument saved tangent
    placeholder get_attr call_function call_method call_module output getattr
    SchedulerNode FusedSchedulerNode ExternKernelSchedulerNode NopKernelSchedulerNode ForeachKernelSchedulerNode
    GroupedSchedulerNode OuterLoopFusedSchedulerNode ComputedBuffer InputBuffer ConstantBuffer FallbackKernel
    ExternKernelOut ExternKernelAlloc MultiOutput MutationOutput ConcatKernel DeviceCopy _CollectiveKernel _WaitKernel
    _AllReduce_Kernel _AllReduceKernel FixedLayout FlexibleLayout MultiOutputLayout NonOwningLayout NoneLayout
    MutationLayoutSHOULDREMOVE
    sum avg mean max min product prod amax amin none tanh floor trunc reflect replicate circular nearest bilinear
    inf -inf nan Ellipsis device slice dict Shard Replicate Partial type index dim reduce_op
    inplace training p weight bias _all_bases non_blocking kernel_idx constant_args_idx tensors_to_clone kwargs
    redistribute full_tensor to_local from_local prim_redistribute prim_to_local prim_from_local placements device_mesh
"""
_WORDS = frozenset(_TEXT.split()) | frozenset(STAGES)
SIZE_WORD = re.compile(
    r"[su]\d+|[Mm]ax|[Mm]in|FloorDiv|CeilDiv|CleanDiv|Mod|PythonMod|floor|ceiling|Abs|\w+ToInt|\w+TrueDiv"
)


def is_public_word(text: str) -> bool:
    return text in _WORDS or _WORD.fullmatch(text) is not None or of_attribute(text) is not None


def is_public_target(target: str) -> bool:
    """Whether a target is an op of PyTorch or Python, a tensor's method, or a scheduler node's list of these."""
    if _TARGET.fullmatch(target) or is_public_word(target):
        return True
    return all(word.isidentifier() and of_method(word) is not None for word in target.split(", "))


def is_generated_name(name: str) -> bool:
    return _GENERATED_NAME.fullmatch(name) is not None
