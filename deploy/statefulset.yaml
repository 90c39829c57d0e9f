# One node, with its tokens in a secret:
#   fourfold token --tokens tokens shop 'write=*'
#   kubectl create secret generic fourfold-tokens --from-file tokens
# It leaves encryption to the mesh. The kubelet's gRPC probe does not speak TLS.
apiVersion: v1
kind: Service
metadata: {name: fourfold}
spec:
  selector: {app: fourfold}
  ports:
    - {name: grpc, port: 50051, appProtocol: grpc}
    - {name: http-metrics, port: 9090}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: fourfold}
spec:
  serviceName: fourfold
  replicas: 1
  selector: {matchLabels: {app: fourfold}}
  template:
    metadata: {labels: {app: fourfold}}
    spec:
      # Kubernetes would set FOURFOLD_* variables for the Service.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: fourfold
          image: fourfold
          args:
            - serve
            - --tokens=/etc/fourfold/tokens
            - --metrics-listen=0.0.0.0:9090
            - --max-memory=1GiB
            - --drain-time=5s
            - --log-format=json
          resources: {requests: {cpu: "2", memory: 2Gi}, limits: {memory: 2Gi}}
          # The port opens once the data is loaded.
          startupProbe: {tcpSocket: {port: 50051}, periodSeconds: 1, failureThreshold: 600}
          livenessProbe: {tcpSocket: {port: 50051}}
          readinessProbe: {grpc: {port: 50051}, periodSeconds: 2, failureThreshold: 1}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tokens, mountPath: /etc/fourfold, readOnly: true}
      volumes:
        - {name: tokens, secret: {secretName: fourfold-tokens}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
