# A controller, two edges and six devices. docs/machines.md has the steps.
resources: [controller.yaml, edge.yaml, device.yaml]

images:
  - {name: splitbed, newName: splitbed, newTag: latest}  # where you pushed it

patches:
  - {path: pod.yaml, target: {kind: StatefulSet}}
