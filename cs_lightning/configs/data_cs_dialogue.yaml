# Data: CS-Dialogue (gated) as recorded, in its own splits.
data:
  class_path: cs_lightning.datamodules.CSDialogueDataModule
  init_args:
    source: BAAI/CS-Dialogue
