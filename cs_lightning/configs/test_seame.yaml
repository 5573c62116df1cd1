# Test: SEAME dev_man and dev_sge, in the hub's copies that the DPO paper used.
data:
  class_path: cs_lightning.datamodules.MixtureDataModule
  init_args:
    weights: null
    parts:
      seame_dev_man:
        class_path: cs_lightning.datamodules.HuggingFaceDataModule
        init_args:
          source: AudioLLMs/seame_dev_man
          pair: cmn-eng
          train_split: null
          audio_column: context
          text_column: answer
          markup: seame
      seame_dev_sge:
        class_path: cs_lightning.datamodules.HuggingFaceDataModule
        init_args:
          source: AudioLLMs/seame_dev_sge
          pair: cmn-eng
          train_split: null
          audio_column: context
          text_column: answer
          markup: seame
