# On top of demo.yaml: 30 updates on whisper-tiny, run from the study's folder.
trainer:
  max_epochs: -1
  max_steps: 30
  val_check_interval: 1000  # So only the final weights are validated.
  check_val_every_n_epoch: null
  num_sanity_val_steps: 0
model:
  init_args:
    family:
      class_path: experiments.plugins.SharedEncoderWhisper
      init_args: {cache: encoded}
data:
  class_path: cs_lightning.datamodules.ManifestDataModule
  init_args: {train: train.jsonl, val: val.jsonl, test: test.jsonl, eval_batch_size: 60}
