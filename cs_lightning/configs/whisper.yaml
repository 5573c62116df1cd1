# Whisper on your own recordings, on a CPU or a GPU. Give --data.train and --data.pair.
seed_everything: 0
trainer:
  devices: 1
  precision: auto
  max_epochs: auto
  val_check_interval: auto
model:
  class_path: cs_lightning.modules.WhisperSFTModule
  init_args:
    pretrained: openai/whisper-small
    learning_rate: auto
    schedule: linear
    warmup_updates: 12
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {betas: [0.9, 0.98], weight_decay: 0.0, fused: true}
    tuning:
      class_path: cs_lightning.families.FullDecoder
      init_args: {encoder: full, max_base_share: 0.3, train_embeddings: false}
    micro_batch_tokens: 16384
    decode_tokens: 65536
    max_tokens_per_second: 12
    compile_layers: false
    reuse_padding: true
    redecode_loops: true
data:
  class_path: cs_lightning.datamodules.ManifestDataModule
  init_args:
    batch_size: 8
    eval_batch_size: 32
    val_fraction: 0.15
    max_val_utterances: 200
    switched_repeats: 0.5
