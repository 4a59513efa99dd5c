# Each worker is an LSF job. A job that is lost is submitted again.
kind: lsf
workers: 4
threads: 8          # for each worker
memory: 16GiB       # for each worker
walltime: "02:00"   # hours and minutes
# queue: normal
# account: my-project
