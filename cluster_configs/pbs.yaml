# Each worker is a PBS job. A job that is lost is submitted again.
kind: pbs
workers: 4
threads: 8      # for each worker
memory: 16GiB   # for each worker
walltime: "02:00:00"
# queue: workq
# account: my-project
# resources: nodes=1:ppn=8,mem=16gb   # for Torque; the default is PBS Pro's select=1:ncpus=...
