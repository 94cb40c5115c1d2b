# Runs an lbcomm program as four pods of one rank each. Put in your own image, then:
#
#   head -c 24 /dev/urandom | base64 | kubectl create secret generic train --from-file=token=/dev/stdin
#   kubectl apply -f examples/cluster/kubernetes.yaml
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None # headless: pod i is train-i.train
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed # sets JOB_COMPLETION_INDEX, which is the rank
  completions: 4
  parallelism: 4
  backoffLimit: 0 # raise it if the program heals: see docs/clusters.md
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: registry.example.com/train:latest
          env:
            - name: LBCOMM_SIZE
              value: "4"
            - name: LBCOMM_ADDR
              value: train-0.train:29500
            - name: LBCOMM_TOKEN
              valueFrom:
                secretKeyRef:
                  name: train
                  key: token
