# Data: SwitchLingua (gated) without its mislabelled Spanish; a fifth of the dialogues is the test set.
data:
  class_path: cs_lightning.datamodules.SwitchLinguaDataModule
  init_args:
    source: Shelton1013/SwitchLingua_audio
    pairs: null
