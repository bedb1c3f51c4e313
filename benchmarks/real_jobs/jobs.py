"""The programs, how each is started, and the change whose predicted peak is tried."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    name: str
    program: str
    """A script in `programs`, or `-m` and a module, with its arguments."""
    plan: str
    """The flags of `fxlens plan`."""
    ranks: int = 1
    sized: tuple[int, ...] = (0,)
    """The ranks that are profiled: one of each pipeline stage. A fake run is always rank 0."""
    stalled: int | None = None
    """The rank that is made to hang."""
    prepare: str | None = None
    """A script that makes its input files."""
    on_cpu: str = ""
    """The arguments that it needs where there is no GPU. A fake run goes without them."""
    changed: str | None = None
    """The program's own arguments for the planned change. Without any, the plan's lines are pasted into it."""
    root: str = "model"
    """What the plan's lines mean by `model`."""


_TITAN = (
    "-m torchtitan.train --model.name llama3 --model.flavor debugmodel --model.hf_assets_path tokenizer"
    " --training.dataset c4_test --training.dataset_path texts --training.seq_len 128 --training.local_batch_size 4"
    " --training.steps 2 --lr_scheduler.warmup_steps 1 --activation_checkpoint.mode none"
    " --parallelism.tensor_parallel_degree 2 --parallelism.pipeline_parallel_degree 2"
    " --parallelism.pipeline_parallel_schedule 1F1B --parallelism.pipeline_parallel_microbatch_size 2"
    " --comm.init_timeout_seconds 1800 --comm.train_timeout_seconds 1800"
)
JOBS = [
    Job("trainer", "trainer_llama.py", "--loss-chunks 4"),
    Job("lightning", "lightning_transformer.py", "--checkpoint transformer.*.layers.*", root="model.model"),
    Job("accelerate", "accelerate_bert.py", "--checkpoint bert.encoder.layer.*"),
    Job("trainer-ddp", "trainer_llama.py", "--loss-chunks 4", ranks=2, stalled=0),
    Job("accelerate-ddp", "accelerate_bert.py", "--checkpoint module.bert.encoder.layer.*", ranks=2, stalled=1),
    Job(
        "torchtitan",
        _TITAN,
        "--checkpoint layers.*",
        ranks=8,
        sized=(0, 4),
        stalled=5,
        prepare="titan_inputs.py",
        on_cpu="--experimental.custom_import titan_on_cpu",
        changed="--activation_checkpoint.mode full",
    ),
]
