apiVersion: v1
kind: Service
metadata: {name: device}
spec:
  clusterIP: None
  selector: {splitbed.role: device}
  ports: [{name: grpc, port: 50051}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: device}
spec:
  replicas: 6
  serviceName: device
  selector:
    matchLabels: {splitbed.role: device}
  template:
    metadata:
      labels: {splitbed.role: device}
    spec:
      containers:
        - name: splitbed
          image: splitbed
          command: [python, -m, device_agent, --listen, "0.0.0.0:50051"]
          args: [--controller, "controller:50051", --count, "1"]
