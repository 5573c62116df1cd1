# Overlay: LoRA in place of full tuning, so that a 7B model trains on one 24 GB card.
trainer:
  devices: 1
  strategy:
    class_path: cs_lightning.strategy.Zero2Strategy
    init_args: {offload_optimizer: false, bucket_size: 20000000}
model:
  init_args:
    tuning:
      class_path: cs_lightning.families.LoRA
      init_args: {rank: 16, alpha: 32}
    learning_rate: 2.0e-5  # Ours: an adapter needs a higher rate than the whole decoder.
    activation_checkpointing: true
    micro_batch_tokens: 2048
    decode_tokens: 3072
