# Overlay: the whole 7B decoder on one 80 GB card, with the optimizer in about 140 GB of main memory.
trainer:
  devices: 1
  strategy:
    class_path: cs_lightning.strategy.Zero2Strategy
    init_args: {offload_optimizer: true}
model:
  init_args:
    activation_checkpointing: true
    micro_batch_tokens: 24576  # Each backward pass copies all gradients to main memory, so take few.
