apiVersion: v1
kind: Service
metadata: {name: controller}
spec:
  clusterIP: None  # no proxy, so the controller sees the address that a worker calls from
  publishNotReadyAddresses: true
  selector: {splitbed.role: controller}
  ports: [{name: grpc, port: 50051}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: controller}
spec:
  replicas: 1
  serviceName: controller
  selector:
    matchLabels: {splitbed.role: controller}
  template:
    metadata:
      labels: {splitbed.role: controller}
    spec:
      containers:
        - name: splitbed
          image: splitbed
          command: [python, -m, controller, --listen, "0.0.0.0:50051"]
