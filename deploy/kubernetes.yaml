# Kafka Connect with headgate as a native sidecar, for Kubernetes 1.29 and later. See docs/tasks/deploy.md.
# Set headgate's image and the two Kafka addresses, and create the Secret `headgate`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: headgate-policies
data:
  # Start by observing, as docs/tasks/adopting.md describes.
  all.toml: |
    topics = ["*"]
    mode = "observe"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: connect
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: connect
  template:
    metadata:
      labels:
        app.kubernetes.io/name: connect
    spec:
      # Connect stops first. headgate then has what is left, and needs up to 25 seconds.
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      # Debezium's image would read the Service's CONNECT_* variables as worker settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: headgate
          image: registry.example.com/headgate:0.1.0
          # This makes it a sidecar: it starts before Connect, and stops after it.
          restartPolicy: Always
          # Variables rather than flags, so that `kubectl exec` sees them too.
          # The Kafka and registry ports stay on loopback, where only this pod reaches them.
          env:
            - name: HEADGATE_KAFKA
              value: kafka:9092
            - name: HEADGATE_ADMIN
              value: 0.0.0.0:9190
            - name: HEADGATE_ADMIN_TOKEN_FILE
              value: /etc/headgate/secret/admin-token
            - name: HEADGATE_POLICIES
              value: /etc/headgate/policies
            - name: HEADGATE_MEMORY_BUDGET
              value: 512MiB
          ports:
            - name: headgate-admin
              containerPort: 9190
          # No readiness probe: it would take Connect's API out of its Service whenever Kafka is down.
          startupProbe:
            httpGet:
              path: /readyz
              port: headgate-admin
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet:
              path: /healthz
              port: headgate-admin
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 500m
              memory: 768Mi
            limits:
              memory: 768Mi
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: policies
              mountPath: /etc/headgate/policies
              readOnly: true
            - name: secret
              mountPath: /etc/headgate/secret
              readOnly: true
      containers:
        - name: connect
          image: quay.io/debezium/connect:3.7.1.Final
          env:
            - name: BOOTSTRAP_SERVERS
              value: kafka:9092
            - name: GROUP_ID
              value: connect
            - name: CONFIG_STORAGE_TOPIC
              value: connect-config
            - name: OFFSET_STORAGE_TOPIC
              value: connect-offsets
            - name: STATUS_STORAGE_TOPIC
              value: connect-status
            # -1 is the brokers' default, where the image's own would be one replica.
            - name: CONNECT_CONFIG_STORAGE_REPLICATION_FACTOR
              value: "-1"
            - name: CONNECT_OFFSET_STORAGE_REPLICATION_FACTOR
              value: "-1"
            - name: CONNECT_STATUS_STORAGE_REPLICATION_FACTOR
              value: "-1"
            - name: HEAP_OPTS
              value: -Xmx2g
            - name: ADVERTISED_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          ports:
            - name: rest
              containerPort: 8083
          readinessProbe:
            httpGet:
              path: /
              port: rest
          resources:
            requests:
              cpu: "1"
              memory: 3Gi
            limits:
              memory: 3Gi
          securityContext:
            # The image names its user, and runAsNonRoot needs the number.
            runAsUser: 1001
            runAsGroup: 1001
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
      volumes:
        - name: policies
          configMap:
            name: headgate-policies
        - name: secret
          secret:
            secretName: headgate
---
apiVersion: v1
kind: Service
metadata:
  name: connect
spec:
  selector:
    app.kubernetes.io/name: connect
  ports:
    - name: rest
      port: 8083
      targetPort: rest
