"""Named sets of ops. Unless a set says otherwise, it holds bare names, as `op_name` gives them."""

GETITEM = ("operator.getitem", "_operator.getitem")
GETATTR = ("getattr", "builtins.getattr")
"""GETITEM and GETATTR hold whole targets, not bare names."""

INVOKE_SUBGRAPH = "higher_order.invoke_subgraph"
WHILE_LOOP = "higher_order.while_loop"
TRITON_FUNCTIONAL = "higher_order.triton_kernel_wrapper_functional"
TRITON_MUTATION = "higher_order.triton_kernel_wrapper_mutation"
TRITON_LAUNCHES = (TRITON_FUNCTIONAL, TRITON_MUTATION)
BODY_KERNELS = {"InvokeSubgraph", "Conditional", "Switch", "WhileLoop"}  # PyTorch 2.14 lowers cond to Switch.
"""The classes of Inductor's IR that run subgraphs."""

# Views.
SPLITS = {"split", "split_with_sizes", "chunk", "unsafe_split", "unsafe_chunk", "tensor_split", "unbind"}
NARROWING = {"slice", "select", "narrow", "getitem", "as_strided", "diagonal", *SPLITS}
"""Views that may cover only some of their input's elements."""
RESHAPES = {"view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "_unsafe_view", "squeeze", "unsqueeze"}
COPY_BY_LAYOUT = {"reshape", "reshape_as", "flatten", "contiguous", "ravel"}
"""The input's strides decide whether these give a view or a copy."""
IDENTITIES = {"alias", "clone", "contiguous", "detach"}
"""The result has the input's shape, dtype and elements."""
KEEP_LAYOUT = {
    *("clone", "to", "_to_copy", "type_as", "scaled_dot_product_attention", "masked_fill", "batch_norm"),
    *("conv2d", "conv3d", "convolution", "max_pool2d", "avg_pool2d", "gelu", "silu", "group_norm"),
}
"""Besides pointwise ops, these give a result whose dimensions lie in memory in the order of the input's."""

# Writes.
OVERWRITES = {"copy_", "fill_", "zero_", "setitem"}
"""They write to their first argument without reading it."""

# Arguments of which only the shape, dtype or device is read.
SHAPE_FIRST_PREFIXES = ("sym_", "new_", "_assert_tensor_metadata", "record_stream")
SHAPE_SECOND = {"view_as", "expand_as", "reshape_as", "resize_as", "resize_as_", "type_as", "to"}

# Devices.
DEVICE_TYPES = ("cpu", "cuda", "xpu", "mps", "mtia", "hpu", "npu", "xla")
MOVES = {"to", "_to_copy", "device_put", "type_as", "as_tensor", "asarray", *DEVICE_TYPES}
COPIES_INTO = {"copy", "copy_", "setitem", "_foreach_copy", "_foreach_copy_", "slice_scatter", "select_scatter"}
INDEXING = {"index", "_unsafe_index", "getitem", "index_put", "index_put_", "_index_put_impl_", "setitem"}
"""They take index tensors, which may be on the host."""
HOST_INTEGER_PREFIXES = (
    *("_nested_", "_cudnn_", "miopen_", "_scaled_dot_product_", "_flash_attention_", "_efficient_attention_"),
    *("_pack_padded", "_pad_packed", "pack_padded", "pad_packed", "lstm", "gru", "rnn_", "ctc_loss", "_ctc_loss"),
    "tensor_split",
)
"""These ops take lengths, offsets or seeds on the host by design."""
ANY_DEVICE_PREFIXES = ("_fused_", "_amp_", "set_", "diagonal_scatter", "as_strided_scatter", "_assert")

# Ops for which the host waits.
_GIVE_PYTHON_VALUES = {"item", "tolist", "_local_scalar_dense", "equal", "allclose", "is_nonzero"}
READ_VALUES = {*_GIVE_PYTHON_VALUES, "bool", "int", "float", "_assert_async", "_assert", "_functional_assert_async"}
"""They read a tensor's elements although they return no tensor."""
FETCH = {
    *_GIVE_PYTHON_VALUES,
    *("nonzero", "nonzero_numpy", "argwhere", "masked_select", "bincount"),
    *("unique", "_unique", "_unique2", "unique_consecutive", "unique_dim", "unique_dim_consecutive"),
}
"""The host always waits for these, to learn their result or its size."""
MAY_FETCH = {"tensor", "as_tensor", "new_tensor", "_linalg_check_errors", "bool", "int", "float", "one_hot"}
FETCH_OR_TRANSFER = {
    *FETCH,
    *("numpy", "cpu", "cuda", "to", "_to_copy", "copy", "copy_", "device_put"),
    *("index", "index_put", "index_put_", "repeat_interleave", "one_hot", "_ctc_loss", "linalg_lstsq"),
}
"""With some arguments the host waits for these, so they may be all that orders two streams."""

WITH_INDICES = {
    *("sort", "topk", "max", "min", "cummax", "cummin", "median", "nanmedian", "mode", "kthvalue"),
    *(f"max_pool{rank}d_with_indices" for rank in (1, 2, 3)),
    *(f"{pool}{rank}d" for rank in (1, 2, 3) for pool in ("adaptive_max_pool", "fractional_max_pool")),
}
"""Their second result is the i64 indices of the first."""
