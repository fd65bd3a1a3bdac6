# Three workers that archive a stream to S3. Give the service account the policy that
# `kinesis-fanout doctor --policy` prints for the same options.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders-archive
spec:
  replicas: 3
  selector:
    matchLabels: {app: orders-archive}
  template:
    metadata:
      labels: {app: orders-archive}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      serviceAccountName: orders-archive
      # Longer than --shutdown-timeout, so that the last checkpoints are stored.
      terminationGracePeriodSeconds: 30
      containers:
        - name: consumer
          image: kinesis-fanout:0.1.0
          args:
            - consume
            - orders
            - --app=orders-archive
            - --checkpoints=dynamodb://orders-archive
            - --sink=s3://example-bucket/raw
            - --compress=zstd
            - --max-memory=256MiB
            - --shutdown-timeout=20s
            - --listen=0.0.0.0:9090
            - --log-format=json
          env:
            - {name: AWS_REGION, value: us-east-1}
            # A container that restarts in its pod takes its shards back at once.
            - name: KINESIS_FANOUT_WORKER_ID
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: http, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
