# Each worker is a Slurm job. A job that is lost is submitted again.
kind: slurm
workers: 4
threads: 8             # for each worker
memory: 16GiB          # for each worker
walltime: "02:00:00"
timeout: 30min         # the longest wait in the queue
# queue: compute       # the partition
# account: my-project
# interface: ib0       # a network that all nodes share
# directives: ["--qos=short"]
# setup: ["module load python"]
