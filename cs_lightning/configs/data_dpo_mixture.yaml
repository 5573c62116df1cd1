# Data: the DPO paper's mixture of joined CS-Dialogue and joined Emilia (both gated).
data:
  class_path: cs_lightning.datamodules.MixtureDataModule
  init_args:
    weights: null
    parts:
      cs_dialogue:
        class_path: cs_lightning.datamodules.JoinedCSDialogueDataModule
        init_args: {source: BAAI/CS-Dialogue}
      emilia:
        class_path: cs_lightning.datamodules.JoinedDataModule
        init_args:
          matrix:
            class_path: cs_lightning.datamodules.EmiliaDataModule
            init_args: {source: amphion/Emilia-Dataset, language: zh, hours: 245}
          embedded:
            class_path: cs_lightning.datamodules.EmiliaDataModule
            init_args: {source: amphion/Emilia-Dataset, language: en, hours: 245}
