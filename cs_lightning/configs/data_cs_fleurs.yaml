# Data: the GRPO paper's 4,625 synthetic CS-FLEURS utterances in ten pairs; tests on its read speech.
data:
  class_path: cs_lightning.datamodules.CSFleursDataModule
  init_args:
    source: byan/cs-fleurs
    pairs: [ara-eng, cmn-eng, deu-eng, fra-eng, ita-eng, jpn-eng, kor-eng, por-eng, rus-eng, spa-eng]
    train_utterances: 4625
