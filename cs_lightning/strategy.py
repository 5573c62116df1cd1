"""DeepSpeed ZeRO stage 2."""

import logging
from datetime import timedelta

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, StrategyRegistry


class Zero2Strategy(DeepSpeedStrategy):
    """Shards float32 master weights, optimizer state and gradients over the ranks, on GPUs or CPUs.

    Args:
        offload_optimizer: Keep those shards in main memory, and step on the CPU.
        bucket_size: Numbers in one exchange between ranks. Smaller buckets take less memory.
        timeout_minutes: How long a rank waits for the others, such as while one downloads a corpus.
    """

    def __init__(
        self, offload_optimizer: bool = False, bucket_size: int = 200_000_000, timeout_minutes: int = 360
    ) -> None:
        super().__init__(
            stage=2,
            offload_optimizer=offload_optimizer,
            allgather_bucket_size=bucket_size,
            reduce_bucket_size=bucket_size,
            timeout=timedelta(minutes=timeout_minutes),
            logging_level=logging.ERROR,
        )
        self.offload_optimizer = offload_optimizer
        assert self.config is not None
        # torch's fused AdamW runs on a CPU too, and needs no compiler at run time.
        self.config["zero_force_ds_cpu_optimizer"] = False

    def setup_environment(self) -> None:
        if not isinstance(self.accelerator, CPUAccelerator):
            return super().setup_environment()
        import deepspeed

        # Lightning refuses CPUs, which DeepSpeed supports. This operator is optional, and slow to compile.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        self.parallel_devices = [
            torch.device("cpu", index) for index in range(len(self.parallel_devices or ()))
        ]
        return DDPStrategy.setup_environment(self)


StrategyRegistry.register("zero2", Zero2Strategy, "DeepSpeed ZeRO stage 2, on GPUs or CPUs", override=True)
