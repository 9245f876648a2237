# @package _global_
# For compare: one objective, trained block by block, on the whole stack, or with the labels.
arms:
  greedy: [family=dae]
  unrolled: [family=dae, "stages=[unrolled,finetune]"]
  joint: [family=dae, "stages=[joint]"]
