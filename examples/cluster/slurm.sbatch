#!/bin/sh
# Runs an lbcomm program on two nodes:
#
#   go build -o train ./examples/train
#   sbatch examples/cluster/slurm.sbatch ./train
#
# The ranks find each other through srun's variables, and share the token in
# ~/.config/lbcomm. If the nodes share no home directory, add --mpi=pmi2 to srun.
#SBATCH --job-name=lbcomm
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --time=10

exec srun --kill-on-bad-exit "$@"
