# yaml-language-server: $schema=schemas/catalogue.json
models:
  tiny-mlp:
    source: the demo's trainer, whose step has five products of 32 by 256
    flops_per_token: 81920
