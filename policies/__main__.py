"""This runs the policy pack from its folder: pulumi preview --policy-pack policies"""

from gpu_policies.pack import serve

serve()
