apiVersion: apps/v1
kind: Deployment
metadata:
  name: quadcal-api
spec:
  selector:
    matchLabels: &labels { app.kubernetes.io/name: quadcal, app.kubernetes.io/component: api }
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  template:
    metadata:
      labels: *labels
    spec:
      # Or else a Service named quadcal would set QUADCAL_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      securityContext: { runAsNonRoot: true, runAsUser: 10001, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: api
          image: quadcal-api
          ports: [{ name: http, containerPort: 8000 }]
          envFrom:
            - configMapRef: { name: quadcal-api }
            - secretRef: { name: quadcal }
          env:
            # Arithmetic would otherwise start a thread for each of the node's cores.
            - { name: OPENBLAS_NUM_THREADS, value: "1" }
            # Named, so that the pod does not start without it.
            - name: QUADCAL_API_KEY
              valueFrom: { secretKeyRef: { name: quadcal, key: QUADCAL_API_KEY } }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 4Gi }
          # A new pod takes traffic once it has reached a worker. After that it stays in service: without a
          # worker it still answers with a clear 503, and manages tasks.
          startupProbe:
            { httpGet: { path: /readyz, port: http }, periodSeconds: 5, timeoutSeconds: 10, failureThreshold: 360 }
          readinessProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 5, timeoutSeconds: 5 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 10, failureThreshold: 6 }
          lifecycle:
            preStop: { exec: { command: [sleep, "5"] } }  # until the Service has stopped sending to it
          securityContext:
            { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
      volumes: [{ name: tmp, emptyDir: {} }]
---
apiVersion: v1
kind: Service
metadata:
  name: quadcal-api
spec:
  selector: { app.kubernetes.io/name: quadcal, app.kubernetes.io/component: api }
  ports: [{ name: http, port: 8000, targetPort: http }]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: quadcal-api
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: quadcal-api }
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource: { name: cpu, target: { type: Utilization, averageUtilization: 60 } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quadcal-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: quadcal, app.kubernetes.io/component: api }
