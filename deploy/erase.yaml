# Erases the resolved dead letters every night. See docs/tasks/erasing.md.
# Set headgate's image and the brokers' address. If the sidecars have a store, set HEADGATE_STORE too.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: headgate-erase
spec:
  schedule: "43 3 * * *"
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 4
  jobTemplate:
    spec:
      # A run that hangs must not keep the next from starting. A killed run loses nothing.
      activeDeadlineSeconds: 14400
      backoffLimit: 2
      template:
        metadata:
          labels:
            app.kubernetes.io/name: headgate-erase
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: erase
              image: registry.example.com/headgate:0.1.0
              args:
                - dead-letters
                - erase
                - --by=the nightly job
              env:
                - name: HEADGATE_KAFKA
                  value: kafka:9092
              resources:
                requests:
                  cpu: 500m
                  memory: 256Mi
                limits:
                  memory: 256Mi
              securityContext:
                runAsUser: 65532
                runAsGroup: 65532
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
