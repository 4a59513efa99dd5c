# Each worker is a Grid Engine job. A job that is lost is submitted again.
kind: sge
workers: 4
threads: 8      # for each worker
memory: 16GiB   # for each worker
walltime: "02:00:00"
# Each site has its own names for cores and memory. Ask for as much as above.
directives: ["-pe smp 8"]
resources: h_rss=2G   # for each core
# queue: all.q
