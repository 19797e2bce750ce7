# Lets KEDA set the replicas of kubernetes.yaml to the number of runners that they say they need.
# THIS HAS NOT BEEN RUN ON A CLUSTER: see docs/guides/deploying.md.
#
#   kubectl apply --filename docker/kubernetes.yaml --filename docker/keda.yaml
apiVersion: v1
kind: Service
metadata:
  name: headrace
spec:
  selector: { app: headrace }
  ports:
    - { name: metrics, port: 9464, targetPort: metrics }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: headrace
spec:
  scaleTargetRef: { name: headrace }
  # Not 0: it takes a runner to watch the source, and to answer.
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: metrics-api
      # The replicas are then the value divided by targetValue.
      metricType: AverageValue
      metadata:
        # Any runner answers for all of them. Replace `default` with your namespace.
        url: http://headrace.default.svc:9464/scaling
        valueLocation: runners_needed
        targetValue: "1"
