# Three nodes on your own Postgres and bucket, from the Secret `pico`. Needs Kubernetes 1.28.
apiVersion: v1
kind: Service
metadata: { name: pico }
spec:
  selector: { app: pico }
  ports:
    - { name: http, port: 4437, targetPort: http }
    - { name: admin, port: 9090, targetPort: admin }
    - { name: kafka, port: 9092, targetPort: kafka }
---
apiVersion: v1
kind: Service
metadata: { name: pico-nodes }
spec:
  clusterIP: None
  # A node still leads partitions while it drains.
  publishNotReadyAddresses: true
  selector: { app: pico }
  ports:
    - { name: kafka, port: 9092, targetPort: kafka }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: pico }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: pico }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: pico }
spec:
  serviceName: pico-nodes
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: pico }
  template:
    metadata:
      labels: { app: pico }
    spec:
      automountServiceAccountToken: false
      # They would be variables that begin with PICO_.
      enableServiceLinks: false
      # The drain, and three times --shutdown-timeout-sec.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: pico }
      containers:
        - name: pico
          image: pico:0.1.0
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: POD_NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            - name: PICO_NODE_ID
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" }
            # Only the other nodes use it. After a restart, DNS would give them the old IP for a while.
            - { name: PICO_HTTP_ADDRESS, value: "http://$(POD_IP):4437" }
            - { name: PICO_ROUTING, value: proxy }
            - name: PICO_KAFKA_ADVERTISE
              value: $(POD_NAME).pico-nodes.$(POD_NAMESPACE).svc:9092
            - { name: PICO_SHUTDOWN_DRAIN_SEC, value: "5" }
            - { name: PICO_LOG_FORMAT, value: json }
            - { name: PICO_AUTH, value: required }
            - name: PICO_AUTH_BOOTSTRAP_TOKEN
              valueFrom: { secretKeyRef: { name: pico, key: PICO_AUTH_BOOTSTRAP_TOKEN } }
            - name: PICO_META_URL
              valueFrom: { secretKeyRef: { name: pico, key: PICO_META_URL } }
            - name: PICO_STORAGE
              valueFrom: { secretKeyRef: { name: pico, key: PICO_STORAGE } }
            - name: PICO_WAL
              valueFrom: { secretKeyRef: { name: pico, key: PICO_WAL, optional: true } }
            - name: AWS_ACCESS_KEY_ID
              valueFrom: { secretKeyRef: { name: pico, key: AWS_ACCESS_KEY_ID, optional: true } }
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: { secretKeyRef: { name: pico, key: AWS_SECRET_ACCESS_KEY, optional: true } }
          ports:
            - { name: http, containerPort: 4437 }
            - { name: admin, containerPort: 9090 }
            - { name: kafka, containerPort: 9092 }
          startupProbe:
            httpGet: { path: /health, port: admin }
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /ready, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /health, port: admin }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
