"""Public pretrained models whose frozen features take the place of images or sentences."""
