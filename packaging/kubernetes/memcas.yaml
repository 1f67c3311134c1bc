# Three memcas nodes. docs/deployment.md says how to make the image and the secret.
#
# A pod is "ready" when it can serve pinned keys. Nothing else may wait for that: the
# nodes find each other, and clients reach cache keys, through names that always resolve.

# Gives each pod a name, such as memcas-0.memcas, for peers and for cache clients.
apiVersion: v1
kind: Service
metadata:
  name: memcas
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: memcas
  ports:
    - {name: memcache, port: 11211}
    - {name: peer, port: 7001}
    - {name: metrics, port: 9150}
---
# One address for clients that use only pinned keys. It leads to a node that has a quorum.
apiVersion: v1
kind: Service
metadata:
  name: memcas-pinned
spec:
  selector:
    app.kubernetes.io/name: memcas
  ports:
    - {name: memcache, port: 11211}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: memcas
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: memcas
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: memcas
spec:
  serviceName: memcas
  replicas: 3
  # No node is ready without a second one, so they must not start one after another.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels:
      app.kubernetes.io/name: memcas
  template:
    metadata:
      labels:
        app.kubernetes.io/name: memcas
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 11211
        runAsGroup: 11211
        fsGroup: 11211
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: memcas
      containers:
        - name: memcas
          image: memcas:0.2.0
          args:
            - --memory-limit=256
            - --data-dir=/data
            - --advertise=$(POD_NAME).memcas.$(POD_NAMESPACE).svc:11211
            - --metrics-addr=:9150
            - --peer-addr=$(POD_NAME).memcas:7001
            - --peer-listen=:7001
            - --peers=memcas-0.memcas:7001,memcas-1.memcas:7001,memcas-2.memcas:7001
            - --peer-cert=/certs/$(POD_NAME).memcas.pem
            - --peer-key=/certs/$(POD_NAME).memcas.key
            - --peer-ca=/certs/ca.pem
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: memcache, containerPort: 11211}
            - {name: peer, containerPort: 7001}
            - {name: metrics, containerPort: 9150}
          # /livez passes while cache keys are served. A restart would not bring a quorum back.
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          # /healthz passes while pinned keys are served too. A rolling restart waits for it.
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 2
          resources:
            requests: {cpu: 500m, memory: 1536Mi}
            limits: {memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: certs, mountPath: /certs, readOnly: true}
      volumes:
        - name: certs
          secret:
            secretName: memcas-peers
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
