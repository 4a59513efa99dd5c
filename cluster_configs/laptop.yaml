# One worker inside this process, with a thread for each core.
kind: threads
# threads: 4             # to leave some cores free
# dashboard_port: 8787   # Dask's dashboard, on 127.0.0.1; needs bokeh
