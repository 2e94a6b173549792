# Compares every table with its topic four times a day, and records the results. See docs/tasks/deploy.md.
# Set headgate's image, the addresses and the topics, and create the Secret `headgate-verify`.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: headgate-verify
spec:
  # The alert HeadgateNotProvedEqual expects an equal run every day, so edit both together.
  schedule: "17 */6 * * *"
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 4
  jobTemplate:
    spec:
      # A run that hangs must not keep the next from starting.
      activeDeadlineSeconds: 20700
      backoffLimit: 2
      podFailurePolicy:
        rules:
          # Exit code 1 is an answer. Only a run that could not give one is tried again.
          - action: FailJob
            onExitCodes:
              containerName: verify
              operator: In
              values: [1]
      template:
        metadata:
          labels:
            app.kubernetes.io/name: headgate-verify
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: verify
              image: registry.example.com/headgate:0.1.0
              args:
                - verify
                - --topic=shop.public.*
                # The connector's settings say how it encodes values, and which columns it leaves out.
                - --connect=http://connect:8083
                # Rows a second, to spare the database.
                - --rate=50000
              # For MySQL, set HEADGATE_MYSQL and HEADGATE_MYSQL_PASSWORD_FILE instead.
              env:
                - name: HEADGATE_KAFKA
                  value: kafka:9092
                - name: HEADGATE_POSTGRES
                  value: postgresql://verify@postgres:5432/shop
                - name: HEADGATE_POSTGRES_PASSWORD_FILE
                  value: /etc/headgate/secret/database-password
                - name: TMPDIR
                  value: /scratch
              resources:
                requests:
                  cpu: "1"
                  memory: 384Mi
                  ephemeral-storage: 4Gi
                limits:
                  memory: 384Mi
              securityContext:
                runAsUser: 65532
                runAsGroup: 65532
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - name: scratch
                  mountPath: /scratch
                - name: secret
                  mountPath: /etc/headgate/secret
                  readOnly: true
          volumes:
            # About 150 bytes for each row and each event of the largest topic, at ten columns.
            - name: scratch
              emptyDir:
                sizeLimit: 4Gi
            - name: secret
              secret:
                secretName: headgate-verify
