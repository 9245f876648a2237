"""Where jobs run: in this process, in others on this machine, or on Slurm."""
