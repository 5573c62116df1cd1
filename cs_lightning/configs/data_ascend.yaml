# Data: ASCEND, ten hours of spontaneous Mandarin and English that need no sign-up.
data:
  class_path: cs_lightning.datamodules.HuggingFaceDataModule
  init_args:
    source: CAiRE/ASCEND
    name: main
    pair: cmn-eng
    val_split: validation
    text_column: transcription
    id_column: id
    speaker_column: original_speaker_id
    markup: tags
