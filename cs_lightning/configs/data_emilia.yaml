# Data: 50 hours each of Emilia's (gated) Chinese and English, joined at random.
data:
  class_path: cs_lightning.datamodules.JoinedDataModule
  init_args:
    matrix:
      class_path: cs_lightning.datamodules.EmiliaDataModule
      init_args: {source: amphion/Emilia-Dataset, language: zh, hours: 50}
    embedded:
      class_path: cs_lightning.datamodules.EmiliaDataModule
      init_args: {source: amphion/Emilia-Dataset, language: en, hours: 50}
