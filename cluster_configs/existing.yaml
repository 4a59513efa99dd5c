# A scheduler that already runs. It is left running.
kind: existing
address: tls://127.0.0.1:8786   # or scheduler_file: scheduler.json
min_workers: 1
# Without these, the keys come from Dask's own configuration.
# tls_ca_file: ~/keys/ca.crt
# tls_cert: ~/keys/tls.crt
# tls_key: ~/keys/tls.key
