apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu-operator
spec:
  selector:
    matchLabels: {app: gpu-operator}
  template:
    metadata:
      labels: {app: gpu-operator}
    spec:
      containers:
        - name: operator
          image: {{ .Values.registry }}/gpu-operator:{{ .Chart.Version }}
          command: [gpu-operator]
{{- if .Values.clusterPolicy.deployCR }}
---
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata:
  name: cluster-policy
spec:
  {{- $driver := omit .Values.driver "nvidiaDriverCRD" }}
  driver: {{ set $driver "useNvidiaDriverCRD" .Values.driver.nvidiaDriverCRD.enabled | toJson }}
  psa: {{ toJson .Values.psa }}
  devicePlugin: {{ toJson .Values.devicePlugin }}
  toolkit: {enabled: false}
  dcgmExporter: {enabled: false}
  migManager: {enabled: false}
{{- end }}
