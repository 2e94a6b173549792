# headgate as its own Deployment and Service, for clients that take no sidecar. See docs/tasks/deploy.md.
# Set headgate's image and the Kafka address, and create the Secrets `headgate` and `headgate-registry`.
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
  name: headgate
spec:
  # Never two behind one Service: all of a producer's connections must reach the same process.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: headgate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: headgate
    spec:
      # headgate needs up to 25 seconds.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      # The Service would otherwise add variables that start with HEADGATE_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: headgate
          image: registry.example.com/headgate:0.1.0
          # Variables rather than flags, so that `kubectl exec` sees them too.
          env:
            - name: HEADGATE_KAFKA
              value: kafka:9092
            - name: HEADGATE_LISTEN
              value: 0.0.0.0:9192
            # The Service's name. Clients in other namespaces need headgate.NAMESPACE.svc.
            - name: HEADGATE_ADVERTISE
              value: headgate
            - name: HEADGATE_REGISTRY_LISTEN
              value: 0.0.0.0:9191
            # Remove this one if you set HEADGATE_REGISTRY.
            - name: HEADGATE_REGISTRY_LISTEN_PASSWORD_FILE
              value: /etc/headgate/registry/password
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
          # No readiness probe: it would take the console and the registry away whenever Kafka is down.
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
            - name: registry
              mountPath: /etc/headgate/registry
              readOnly: true
      volumes:
        - name: policies
          configMap:
            name: headgate-policies
        - name: secret
          secret:
            secretName: headgate
        - name: registry
          secret:
            secretName: headgate-registry
---
apiVersion: v1
kind: Service
metadata:
  name: headgate
spec:
  selector:
    app.kubernetes.io/name: headgate
  ports:
    - { name: admin, port: 9190 }
    - { name: registry, port: 9191 }
    - { name: bootstrap, port: 9192 }
    # One for each broker. A cluster of more than six needs more.
    - { name: broker-1, port: 9193 }
    - { name: broker-2, port: 9194 }
    - { name: broker-3, port: 9195 }
    - { name: broker-4, port: 9196 }
    - { name: broker-5, port: 9197 }
    - { name: broker-6, port: 9198 }
