# Inside an allocation of several nodes. Run the program once: it calls the launcher itself.
kind: mpi
launcher: [mpirun]   # or [srun, --cpus-per-task=8]; with Open MPI, [mpirun, --bind-to, none]
workers: 4           # ranks, over all nodes
threads: 8           # for each worker
memory: 16GiB        # for each worker
# interface: ib0     # a network that all nodes share
