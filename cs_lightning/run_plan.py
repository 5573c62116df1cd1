"""What the Trainer's "auto" settings come to, from the device and the size of the data."""

import math

import torch

_VALIDATION_SPACING = 12  # Clips trained on for each one validated, which keeps validation under a tenth.
_EPOCHS_UNDER_BUDGET = 3  # Times the usual. A time budget may use more, but not on a few clips for ever.


def automatic_precision(accelerator: object) -> str:
    """bfloat16 where the device has instructions for it. Elsewhere it would be far slower than float32."""
    if accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = accelerator in ("auto", "cpu") and cpu_has_bfloat16()
    return "bf16-mixed" if native else "32-true"


def cpu_has_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def automatic_epochs(utterances: int, budgeted: bool) -> int:
    """Little data needs more passes: 13 over 200 utterances, 6 over 3,000 and 2 over 100,000."""
    return max(1, round(64 / utterances**0.3)) * (_EPOCHS_UNDER_BUDGET if budgeted else 1)


def automatic_validation_interval(validated: int, batch_size: int) -> int:
    """In training batches."""
    return math.ceil(_VALIDATION_SPACING * max(validated, 100) / batch_size)
