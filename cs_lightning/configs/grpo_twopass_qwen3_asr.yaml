# Two-pass GRPO on Qwen3-ASR: the GRPO paper's settings, on a model that it did not use.
seed_everything: 0
trainer:
  strategy:
    class_path: cs_lightning.strategy.Zero2Strategy
  precision: bf16-mixed
  max_epochs: 4
model:
  class_path: cs_lightning.modules.TwoPassGRPOModule
  init_args:
    pretrained: Qwen/Qwen3-ASR-1.7B-hf
    learning_rate: 1.0e-6
    activation_checkpointing: true
    group_size: 8
    temperature: 1.0
    max_new_tokens: 512
    kl_weight: 0.04
    objective:
      class_path: cs_lightning.modules.objectives.GRPO
      init_args: {clip: 0.2}
    rewards:
      - class_path: cs_lightning.metrics.rewards.CERReward
        init_args: {weight: 1.0}
      - class_path: cs_lightning.metrics.rewards.ScriptReward
        init_args: {weight: 0.05}
      - class_path: cs_lightning.metrics.rewards.FormatReward
        init_args: {weight: 1.0}
data:
  class_path: cs_lightning.datamodules.CSFleursDataModule
  init_args:
    pairs: [ara-eng, cmn-eng, deu-eng, fra-eng, ita-eng, jpn-eng, kor-eng, por-eng, rus-eng, spa-eng]
    train_utterances: 4625
    batch_size: 64
