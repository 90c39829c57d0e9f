# Three nodes. docs/deployment.md gives the two secrets that they need, and the steps to add a node.
# Encrypting clients' calls is left to the mesh, since the kubelet's gRPC probe does not speak TLS.
apiVersion: v1
kind: Service
metadata: {name: fourfold-peers}
spec:
  clusterIP: None
  # Nodes must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: {app: fourfold}
  ports: [{name: tcp-peers, port: 50061}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: fourfold}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: fourfold}}}
---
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
  serviceName: fourfold-peers
  replicas: 3
  ordinals: {start: 1}
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: fourfold}}
  template:
    metadata: {labels: {app: fourfold}}
    spec:
      # Kubernetes would set FOURFOLD_* variables for the Service.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise every start gives each file back the permissions that the server took away.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: fourfold}}}
      containers:
        - name: fourfold
          image: fourfold:0.2.0
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: peers, containerPort: 50061}
            - {name: metrics, containerPort: 9090}
          env:
            - name: FOURFOLD_NODE_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
          args:
            - serve
            - --peer-listen=0.0.0.0:50061
            # A replica that is not one of these waits for `fourfold cluster add`.
            - --initial-cluster=1=fourfold-1.fourfold-peers:50061,2=fourfold-2.fourfold-peers:50061,3=fourfold-3.fourfold-peers:50061
            - --peer-tls-cert=/etc/fourfold-peers/tls.crt
            - --peer-tls-key=/etc/fourfold-peers/tls.key
            - --peer-tls-ca=/etc/fourfold-peers/ca.crt
            - --tokens=/etc/fourfold/tokens
            - --metrics-listen=0.0.0.0:9090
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
            - {name: peers, mountPath: /etc/fourfold-peers, readOnly: true}
      volumes:
        - {name: tokens, secret: {secretName: fourfold-tokens, defaultMode: 0440}}
        - {name: peers, secret: {secretName: fourfold-peers, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
