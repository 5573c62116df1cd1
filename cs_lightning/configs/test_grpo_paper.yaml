# Test: the GRPO paper's two sets: CS-FLEURS read speech in ten pairs, and SwitchLingua (gated) in eight.
data:
  class_path: cs_lightning.datamodules.MixtureDataModule
  init_args:
    weights: null
    parts:
      cs_fleurs:
        class_path: cs_lightning.datamodules.CSFleursDataModule
        init_args:
          source: byan/cs-fleurs
          pairs: [ara-eng, cmn-eng, deu-eng, fra-eng, ita-eng, jpn-eng, kor-eng, por-eng, rus-eng, spa-eng]
      switchlingua:
        class_path: cs_lightning.datamodules.SwitchLinguaDataModule
        init_args:
          source: Shelton1013/SwitchLingua_audio
          pairs: [ara-eng, cmn-eng, deu-eng, fra-eng, ita-eng, jpn-eng, kor-eng, rus-eng]
          test_fraction: 1.0
