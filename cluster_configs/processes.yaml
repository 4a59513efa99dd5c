# Worker processes on this machine. A script must start them under `if __name__ == "__main__":`.
# By default they share the cores and memory of the machine, or of the batch job around them.
kind: processes
# workers: 4
# threads: 2     # for each worker
# memory: 4GiB   # for each worker
