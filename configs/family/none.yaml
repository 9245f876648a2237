# @package _global_
family:
  _target_: pretrain.families.none.RandomInitialisation

stages: [finetune]
