{{- if and .Values.driver.nvidiaDriverCRD.enabled .Values.driver.nvidiaDriverCRD.deployDefaultCR }}
apiVersion: nvidia.com/v1alpha1
kind: NVIDIADriver
metadata:
  name: default
spec:
  driverType: gpu
  image: driver
  version: {{ quote .Values.driver.version }}
  {{- with .Values.driver.nvidiaDriverCRD.nodeSelector }}
  nodeSelector: {{ toJson . }}
  {{- end }}
{{- end }}
