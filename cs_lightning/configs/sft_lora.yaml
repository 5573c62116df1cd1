# The GRPO paper's baseline: LoRA SFT on all the training data.
seed_everything: 0
trainer:
  strategy:
    class_path: cs_lightning.strategy.Zero2Strategy
  precision: bf16-mixed
  max_epochs: 4
model:
  class_path: cs_lightning.modules.SFTModule
  init_args:
    pretrained: Qwen/Qwen2-Audio-7B-Instruct
    learning_rate: 1.0e-6
    activation_checkpointing: true
    tuning:
      class_path: cs_lightning.families.LoRA
      init_args: {rank: 64, alpha: 128, dropout: 0.05}
data:
  class_path: cs_lightning.datamodules.CSFleursDataModule
  init_args:
    pairs: [ara-eng, cmn-eng, deu-eng, fra-eng, ita-eng, jpn-eng, kor-eng, por-eng, rus-eng, spa-eng]
    train_utterances: null
    batch_size: 64
