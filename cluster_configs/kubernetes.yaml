# A cluster with mutual TLS, for the Dask operator. The image must hold your version of daskmix.
#
#   openssl req -x509 -newkey rsa:3072 -nodes -subj /CN=daskmix -keyout tls.key -out tls.crt
#   kubectl create secret tls daskmix-tls --cert tls.crt --key tls.key
#   kubectl apply -f kubernetes.yaml
#   kubectl port-forward service/daskmix-scheduler 8786
#
# Then use existing.yaml, with tls.crt as both tls_ca_file and tls_cert.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: daskmix
spec:
  scheduler:
    spec:
      securityContext: &user { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      volumes: &volumes
        - { name: tls, secret: { secretName: daskmix-tls, defaultMode: 0440 } }
      containers:
        - name: scheduler
          image: &image registry.example/daskmix:latest
          command: [dask, scheduler]
          args:
            - --protocol=tls
            - --port=8786
            - --dashboard-address=127.0.0.1:8787
            - --tls-ca-file=/keys/tls.crt
            - --tls-cert=/keys/tls.crt
            - --tls-key=/keys/tls.key
          ports: [{ name: tcp-comm, containerPort: 8786 }]
          volumeMounts: &mounts [{ name: tls, mountPath: /keys, readOnly: true }]
    service:
      type: ClusterIP
      selector: { dask.org/cluster-name: daskmix, dask.org/component: scheduler }
      ports: [{ name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm }]
  worker:
    replicas: 4
    spec:
      securityContext: *user
      volumes: *volumes
      containers:
        - name: worker
          image: *image
          command: [dask, worker]
          args:
            - tls://daskmix-scheduler:8786
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=4
            - --memory-limit=8GiB
            - --dashboard-address=127.0.0.1:0
            - --tls-ca-file=/keys/tls.crt
            - --tls-cert=/keys/tls.crt
            - --tls-key=/keys/tls.key
          resources:
            limits: { cpu: "4", memory: 8Gi }
          volumeMounts: *mounts
