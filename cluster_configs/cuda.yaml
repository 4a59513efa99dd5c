# One worker for each GPU of this machine. Needs dask-cuda.
# CUDA_VISIBLE_DEVICES chooses the GPUs.
kind: cuda
threads: 2        # so that copying overlaps computing
# workers: 2      # to use only the first two
# memory: 32GiB   # host memory, for each worker
