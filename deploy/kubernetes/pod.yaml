# Settings shared by all pods. They meet the "restricted" Pod Security Standard.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: every}
spec:
  podManagementPolicy: Parallel
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 8
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: splitbed
          imagePullPolicy: IfNotPresent
          env:
            - {name: SPLITBED_TLS, value: /etc/splitbed}
            - {name: SPLITBED_TOKEN_FILE, value: /etc/splitbed/token}
          ports: [{name: grpc, containerPort: 50051}]
          readinessProbe:
            # Kubernetes' own gRPC probe cannot show a certificate.
            exec: {command: [python, -m, splitcore.wire.probe, "127.0.0.1:50051"]}
            periodSeconds: 10
            timeoutSeconds: 10
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /etc/splitbed, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: keys, secret: {secretName: splitbed, defaultMode: 0440}}
        - {name: scratch, emptyDir: {}}
