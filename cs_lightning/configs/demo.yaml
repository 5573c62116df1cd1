# Overlay: whisper-tiny and the bundled synthetic speech, in a few minutes on any CPU.
trainer:
  accelerator: cpu
  devices: 1
  strategy: auto
  precision: 32
  max_epochs: 1
model:
  init_args:
    pretrained: openai/whisper-tiny
    learning_rate: 2.0e-5
    max_tokens_per_second: 12
    activation_checkpointing: false
data:
  class_path: cs_lightning.datamodules.demo.DemoDataModule
  init_args:
    batch_size: 4
    eval_batch_size: 36
preferences:  # Only DPO reads this.
  class_path: cs_lightning.preferences.RuleMade
