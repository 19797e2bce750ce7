# Three runners that share one ingest. THIS HAS NOT BEEN RUN ON A CLUSTER: see docs/guides/deploying.md.
#
#   kubectl create secret generic headrace --from-literal sink='postgresql://headrace:PASSWORD@db/shop'
#   kubectl apply --filename docker/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: headrace
spec:
  # Bounds are per runner, so this is 3 to 12 pipelines. No leader is elected: the checkpoint decides.
  replicas: 3
  selector:
    matchLabels: { app: headrace }
  strategy:
    # Old and new pods may overlap, and each record is still stored once.
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      labels: { app: headrace }
    spec:
      # Longer than the drain's time-out, so that a drain that fails is reported, not killed.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: headrace
          image: registry.example.com/headrace:0.1.0
          args: [run, --pipelines=1..4, --drain-timeout=50s, "--metrics=0.0.0.0:9464", --log-format=json]
          env:
            - name: HEADRACE_SOURCE
              value: kafka://kafka:9092/orders
            - name: HEADRACE_SINK
              valueFrom:
                secretKeyRef: { name: headrace, key: sink }
          ports:
            - { name: metrics, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 30
          # An outage of the broker or the database does not fail this one, since a restart would not help.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          # A rollout goes on only once the new pod reads.
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
