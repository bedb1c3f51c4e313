"""Makes older_data/norms_2_5.txt, held_2_5.txt and plain_2_3.txt with its code, and prints the real peak of each.

Run it with TORCH_COMPILE_DEBUG=1 under the release that a file's name gives, with that function's name as the
argument. The other dumps there are model-written, after the formats of PyTorch 2.0, 2.4 and compiled FSDP2.
"""

import sys

import torch


def norms(x, w):
    for _ in range(5):
        x = torch.nn.functional.layer_norm(x @ w, (256,))
    return x


def held(x, narrow, wide, back):
    big = x @ wide[:, :128] @ narrow @ back
    return big @ back.t() @ narrow.t()


def plain(x, w):
    return torch.softmax((x @ w).tanh() @ w.t(), 1)


SHAPES = {
    norms: [(64, 256), (256, 256)],
    held: [(64, 8), (128, 4), (8, 128), (4, 256)],
    plain: [(48, 32), (32, 160)],
}


def peak_of(compiled, inputs):
    """Returns the most storage that the generated `call` holds at any line, without the inputs."""
    given, peaks = {tensor.untyped_storage().data_ptr() for tensor in inputs}, [0]

    def on_line(frame, *_):
        storages = [each.untyped_storage() for each in frame.f_locals.values() if torch.is_tensor(each)]
        peaks.append(sum({one.data_ptr(): one.nbytes() for one in storages if one.data_ptr() not in given}.values()))
        return on_line

    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_name == "call" else None)
    compiled(*inputs)
    sys.settrace(None)
    return max(peaks)


if __name__ == "__main__":
    function = globals()[sys.argv[1]]
    compiled, inputs = torch.compile(function), [torch.randn(shape) for shape in SHAPES[function]]
    compiled(*inputs)
    print(peak_of(compiled, inputs))
