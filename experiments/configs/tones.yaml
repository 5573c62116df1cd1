# Overlay: any recipe on the tone task, run from its folder.
trainer:
  accelerator: cpu
  devices: 1
  strategy: auto
  precision: 32
  max_epochs: -1
  max_steps: 40
  val_check_interval: 5
  check_val_every_n_epoch: null
model:
  init_args:
    pretrained: taught
    learning_rate: 3.0e-4
    max_new_tokens: 16
    activation_checkpointing: false
    instructions:
      class_path: cs_lightning.instructions.Instructions
      init_args:
        template: Write the {matrix} and {embedded}.
        refinement_template: "Correct this: {draft}"
data:
  class_path: cs_lightning.datamodules.ManifestDataModule
  init_args: {train: train.jsonl, val: val.jsonl, test: test.jsonl, batch_size: 16, eval_batch_size: 100}
