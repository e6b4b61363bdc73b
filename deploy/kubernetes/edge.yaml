apiVersion: v1
kind: Service
metadata: {name: edge}
spec:
  clusterIP: None
  selector: {splitbed.role: edge}
  ports: [{name: grpc, port: 50051}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: edge}
spec:
  replicas: 2
  serviceName: edge
  selector:
    matchLabels: {splitbed.role: edge}
  template:
    metadata:
      labels: {splitbed.role: edge}
    spec:
      containers:
        - name: splitbed
          image: splitbed
          command: [python, -m, edge_server, --listen, "0.0.0.0:50051"]
          args: [--controller, "controller:50051"]
