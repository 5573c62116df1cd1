# On top of sft_lora.yaml and tones.yaml: teach the random model the task, bad habits and all.
trainer:
  max_steps: 800
  val_check_interval: 800
model:
  init_args:
    pretrained: untaught
    tuning:
      class_path: cs_lightning.families.FullDecoder
      init_args: {train_projector: true}
    instructions:
      class_path: experiments.plugins.WithDrafts
    learning_rate: 5.0e-3
    schedule: cosine
    warmup_updates: 30
data:
  init_args: {train: lessons.jsonl, batch_size: 32}
