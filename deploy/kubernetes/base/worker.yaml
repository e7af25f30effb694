apiVersion: apps/v1
kind: Deployment
metadata:
  name: quadcal-worker
spec:
  selector:
    matchLabels: &labels { app.kubernetes.io/name: quadcal, app.kubernetes.io/component: worker }
  # A new pod needs a GPU, so an old one must go first. With a spare GPU, swap the two numbers to avoid a gap.
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  template:
    metadata:
      labels: *labels
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      securityContext:
        { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
      containers:
        - name: worker
          image: quadcal-worker
          ports: [{ name: http, containerPort: 8001 }]
          envFrom:
            - configMapRef: { name: quadcal-worker }
          terminationMessagePolicy: FallbackToLogsOnError  # so that kubectl describe shows why it exited
          env:
            - { name: OMP_NUM_THREADS, value: "2" }
            - name: QUADCAL_WORKER_TOKEN
              valueFrom: { secretKeyRef: { name: quadcal, key: QUADCAL_WORKER_TOKEN } }
            - name: QUADCAL_METRICS_KEY
              valueFrom: { secretKeyRef: { name: quadcal, key: QUADCAL_METRICS_KEY, optional: true } }
            - name: HF_TOKEN
              valueFrom: { secretKeyRef: { name: quadcal, key: HF_TOKEN, optional: true } }
          resources:
            requests: { cpu: "2", memory: 8Gi }
            limits: { memory: 16Gi, nvidia.com/gpu: 1 }
          # /healthz answers while the model downloads, and /readyz once it is in. Both fail if the GPU does.
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 5, failureThreshold: 60 }
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 5, timeoutSeconds: 5 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 10, failureThreshold: 6 }
          lifecycle:
            preStop: { exec: { command: [sleep, "5"] } }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          # It keeps downloads when the container restarts. The image links any models of its own into it.
          volumeMounts: [{ name: models, mountPath: /model_cache }]
      volumes: [{ name: models, emptyDir: {} }]
---
apiVersion: v1
kind: Service
metadata:
  name: quadcal-worker
spec:
  selector: { app.kubernetes.io/name: quadcal, app.kubernetes.io/component: worker }
  ports: [{ name: http, port: 8001, targetPort: http }]
---
# A GPU worker's CPU says little about its load, so this follows its queue. It needs a custom metrics adapter.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: quadcal-worker
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: quadcal-worker }
  minReplicas: 1
  maxReplicas: 8
  metrics:
    - type: Pods
      pods: { metric: { name: quadcal_queue_length }, target: { type: AverageValue, averageValue: "16" } }
  behavior:
    scaleDown: { stabilizationWindowSeconds: 600 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: quadcal-worker
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: quadcal, app.kubernetes.io/component: worker }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: quadcal, app.kubernetes.io/component: api }
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
