# Test: the DPO paper's four sets: SEAME dev_man and dev_sge, joined CS-Dialogue and joined Emilia.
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
      cs_dialogue:
        class_path: cs_lightning.datamodules.JoinedCSDialogueDataModule
        init_args: {source: BAAI/CS-Dialogue}
      emilia:
        class_path: cs_lightning.datamodules.JoinedDataModule
        init_args:
          matrix:
            class_path: cs_lightning.datamodules.EmiliaDataModule
            init_args: {source: amphion/Emilia-Dataset, language: zh}
          embedded:
            class_path: cs_lightning.datamodules.EmiliaDataModule
            init_args: {source: amphion/Emilia-Dataset, language: en}
